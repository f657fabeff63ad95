// @ts-check
// The entry point of every page: starts live updates, and submits forms without navigation.

import { refreshPage, startLiveUpdates } from "./live.js";
import { createFragmentLoader, followResult, getErrorMessage, getFormFields, sendRequest } from "./request.js";

let toastTimer = 0;

/**
 * @param {string} text
 * @param {boolean} [isError]
 */
function showToast(text, isError = false) {
  const element = /** @type {HTMLElement} */ (document.getElementById("toast"));
  element.textContent = text;
  element.classList.toggle("failed", isError);
  clearTimeout(toastTimer);
  toastTimer = setTimeout(() => (element.textContent = ""), isError ? 12_000 : 6000);
}

/**
 * Removes from fields every control that still has its initial value.
 * @param {HTMLFormElement} form
 * @param {URLSearchParams} fields
 */
function removeUnchangedFields(form, fields) {
  for (const control of form.querySelectorAll("input, textarea, select")) {
    const isUnchanged = control instanceof HTMLSelectElement
      ? control.selectedOptions[0].defaultSelected
      : "value" in control && "defaultValue" in control && control.value === control.defaultValue;
    if (isUnchanged) fields.delete(control.getAttribute("name") ?? "");
  }
}

/**
 * Selects the line of the editor that an error names, as "line 12: ...".
 * @param {HTMLFormElement} form
 * @param {string} message
 */
function selectErrorLine(form, message) {
  const editor = form.querySelector("textarea.editor");
  const line = Number(/^line (\d+)/im.exec(message)?.[1]);
  if (!(editor instanceof HTMLTextAreaElement) || !line) return;
  const lines = editor.value.split("\n");
  const start = lines.slice(0, line - 1).reduce((length, text) => length + text.length + 1, 0);
  editor.focus();
  editor.setSelectionRange(start, start + (lines[line - 1]?.length ?? 0));
}

/**
 * @param {HTMLFormElement} form
 * @param {HTMLElement | null} button
 */
async function submitForm(form, button) {
  const confirmation = button?.dataset.confirm;
  if (form.ariaBusy || (confirmation && !confirm(confirmation))) return;
  const body = getFormFields(form, button);
  if ("changesOnly" in form.dataset) removeUnchangedFields(form, body);
  const errorElement = form.querySelector(".form-error");
  form.ariaBusy = "true";
  try {
    const { response } = await sendRequest("POST", button?.getAttribute("formaction") ?? form.action, { body });
    /** @type {import("./request.js").ActionResult} */
    const result = JSON.parse(response);
    if (result.next) return followResult(result);
    showToast(result.notice ?? "");
  } catch (error) {
    if (errorElement) {
      form.dataset.dirty = "";
      errorElement.textContent = getErrorMessage(error);
      selectErrorLine(form, getErrorMessage(error));
    } else {
      showToast(getErrorMessage(error), true);
    }
  } finally {
    form.ariaBusy = null;
  }
  await refreshPage();
}

addEventListener("submit", (event) => {
  const form = /** @type {HTMLFormElement} */ (event.target);
  if (form.method === "post" || form.dataset.target) event.preventDefault();
  if (form.method === "post") submitForm(form, event.submitter);
});

addEventListener("input", ({ target }) => {
  if (target instanceof Element) target.closest("form")?.setAttribute("data-dirty", "");
});

// On each input event, a form with data-target loads its response into the element with that id.
for (const form of document.forms) {
  const target = document.getElementById(form.dataset.target ?? "");
  if (!target) continue;
  const loadFragment = createFragmentLoader(target);
  form.addEventListener("input", async ({ target: input }) => {
    target.hidden = input instanceof HTMLInputElement && input.value === "";
    if (!target.hidden) await loadFragment("GET", `${form.action}?${getFormFields(form)}`);
  });
}

/** Follows page tokens past empty pages of search results, until the user edits the filter. */
async function continueSearch() {
  const getNextPageURL = (/** @type {Document} */ page) => page.querySelector("a[data-continue-search]")?.getAttribute("href");
  for (let nextURL = getNextPageURL(document); nextURL && !document.querySelector("[data-dirty]"); ) {
    const followingURL = getNextPageURL((await sendRequest("GET", nextURL, { type: "document" })).response);
    if (!followingURL) return location.replace(nextURL);
    nextURL = followingURL;
  }
}

continueSearch().catch((error) => showToast(getErrorMessage(error), true));
showToast(sessionStorage.getItem("notice") ?? "");
sessionStorage.removeItem("notice");
startLiveUpdates();
