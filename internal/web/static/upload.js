// @ts-check
// The upload form: previews the selected file, then uploads it with a progress bar.

import { createErrorAlert, createFragmentLoader, followResult, getErrorMessage, getFormFields, sendRequest } from "./request.js";

const form = /** @type {HTMLFormElement} */ (document.getElementById("upload"));
const fileInput = /** @type {HTMLInputElement} */ (document.getElementById("file"));
const fieldset = /** @type {HTMLFieldSetElement} */ (form.querySelector("fieldset"));
const progressBar = /** @type {HTMLProgressElement} */ (form.querySelector("progress"));
const readOptions = /** @type {HTMLDetailsElement} */ (form.querySelector("details[data-read-option]"));
const getElement = (/** @type {string} */ selector) => /** @type {HTMLElement} */ (form.querySelector(selector));
const queueInput = /** @type {HTMLInputElement} */ (getElement("[name=queue]"));
const dropZone = getElement(".drop-zone");
const preview = getElement("#preview");
const progressPanel = getElement("#upload-progress");
const statusText = getElement("#upload-status");
const abortButton = getElement("#abort-upload");
const errorElement = getElement(".form-error");
const loadPreview = createFragmentLoader(preview);

/** Enough text for the preview's rows, even if each has the maximum record size. */
const maxPreviewBytes = 10 << 20;

/**
 * Returns the form's non-empty fields and the file name as query parameters.
 * @param {File} file
 */
function buildQuery(file) {
  const fields = [...getFormFields(form)].filter(([, value]) => value.trim() !== "");
  return new URLSearchParams([...fields, ["file", file.name]]);
}

async function showPreview() {
  const file = fileInput.files?.[0];
  const isTooLarge = file && file.size > Number(form.dataset.maxBytes);
  fileInput.setCustomValidity(isTooLarge ? "This file is too large for the page. Submit it with the command sluice submit." : "");
  errorElement.textContent = fileInput.validity.customError ? fileInput.validationMessage : "";
  if (!file || isTooLarge) return;
  const magicBytes = await readMagicBytes(file);
  if (magicBytes === null) return;
  // A workbook is a zip archive, whose central directory is at the end, so all of it is sent.
  await loadPreview("POST", `/upload/preview?${buildQuery(file)}`, toOctetStream(magicBytes === "PK" ? file : file.slice(0, maxPreviewBytes)));
  if (preview.querySelector(".error")) readOptions.open = true; // these options correct most read errors
}

/**
 * Returns the file's first two bytes. If it is unreadable, calls rejectFile and returns null.
 * @param {File} file
 */
async function readMagicBytes(file) {
  try {
    return await file.slice(0, 2).text();
  } catch {
    rejectFile(`${file.name} cannot be read: it is a directory, or has changed since it was chosen. Choose the file again.`);
    return null;
  }
}

/**
 * Clears the file selection, and replaces the preview with message.
 * @param {string} message
 */
function rejectFile(message) {
  fileInput.value = "";
  preview.replaceChildren(createErrorAlert(message));
  preview.scrollIntoView({ block: "nearest" });
}

/**
 * Overrides the blob's MIME type, so that the server never parses the file as a form.
 * @param {Blob} blob
 */
function toOctetStream(blob) {
  return blob.slice(0, blob.size, "application/octet-stream");
}

/** @param {ProgressEvent} event */
function showProgress({ loaded, total }) {
  if (loaded < total) {
    progressBar.value = loaded / total;
    statusText.textContent = `Sending, ${Math.floor(100 * progressBar.value)}%`;
  } else {
    progressBar.removeAttribute("value");
    statusText.textContent = "Storing the rows; keep this page open…";
  }
}

async function uploadFile() {
  const file = fileInput.files?.[0];
  if (!file || fieldset.disabled) return;
  // The idempotency key survives a reload, so a retry after a lost response returns the existing job.
  const key = sessionStorage.getItem("upload") ?? crypto.randomUUID();
  sessionStorage.setItem("upload", key);
  const url = `/upload?${buildQuery(file)}&key=${key}`;
  const abortController = new AbortController();
  const focused = document.activeElement;
  abortButton.onclick = () => abortController.abort(new Error("Stopped. Submitting again does not create a second job."));
  fieldset.disabled = true;
  errorElement.textContent = "";
  progressBar.value = 0;
  statusText.textContent = "Sending";
  progressPanel.hidden = false;
  progressPanel.focus(); // not abortButton, which an auto-repeating Enter key would activate
  try {
    const { response } = await sendRequest("POST", url, { body: toOctetStream(file), signal: abortController.signal, onProgress: showProgress });
    sessionStorage.removeItem("upload");
    followResult(JSON.parse(response));
  } catch (error) {
    enableForm();
    if (focused instanceof HTMLElement) focused.focus();
    // A browser does not send a file that changed after selection, and reports that as a network error.
    if ((await readMagicBytes(file)) === null) return;
    errorElement.textContent = getErrorMessage(error);
    errorElement.scrollIntoView({ block: "nearest" });
  }
}

function enableForm() {
  fieldset.disabled = false;
  progressPanel.hidden = true;
}

/** Hides and disables the fields that the selected queue rejects if it has a partition key. */
function updateAdmissionFields() {
  const isPartitioned = [...form.querySelectorAll("option[data-partitioned]")].some((option) => option.textContent === queueInput.value);
  for (const label of form.querySelectorAll("[data-admission-rule]")) {
    label.toggleAttribute("hidden", isPartitioned);
    label.querySelector("input")?.toggleAttribute("disabled", isPartitioned);
  }
}

updateAdmissionFields();
queueInput.addEventListener("input", updateAdmissionFields);
form.addEventListener("submit", (event) => {
  event.preventDefault();
  uploadFile();
});
form.addEventListener("change", ({ target }) => {
  if (target === fileInput) preview.replaceChildren(); // also removes the sheet selector
  if (target instanceof Element && target.closest("#file, [data-read-option]")) showPreview();
});
addEventListener("dragover", (event) => {
  if (!event.dataTransfer?.types.includes("Files")) return;
  event.preventDefault();
  dropZone.classList.toggle("drag-over", !fieldset.disabled);
});
addEventListener("dragleave", () => dropZone.classList.remove("drag-over"));
addEventListener("drop", (event) => {
  dropZone.classList.remove("drag-over");
  if (!event.dataTransfer?.files.length) return;
  event.preventDefault();
  if (fieldset.disabled) return;
  if (event.dataTransfer.files.length > 1) return rejectFile("Drop one file at a time: each file becomes a separate job.");
  fileInput.files = event.dataTransfer.files;
  fileInput.dispatchEvent(new Event("change", { bubbles: true }));
});
addEventListener("pageshow", (event) => event.persisted && enableForm());
