// @ts-check
// HTTP requests to the dashboard. Only the browser parses HTML, and only from the server's templates: the content
// security policy rejects HTML strings from scripts.

/** @typedef {{next?: string, notice?: string}} ActionResult */

/**
 * Sends a request. Unless the status is 200, rejects with an error whose message can be shown to the user.
 * @param {string} method
 * @param {string} url
 * @param {{body?: XMLHttpRequestBodyInit, type?: XMLHttpRequestResponseType, signal?: AbortSignal,
 *   timeoutMillis?: number, onProgress?: (event: ProgressEvent) => void}} [options]
 * @returns {Promise<XMLHttpRequest>}
 */
export function sendRequest(method, url, { body, type = "text", signal, timeoutMillis = 0, onProgress } = {}) {
  // Unlike fetch, this reports the progress of an upload.
  const xhr = new XMLHttpRequest();
  return new Promise((resolve, reject) => {
    xhr.open(method, url);
    xhr.timeout = timeoutMillis;
    xhr.onreadystatechange = () => {
      if (xhr.readyState === xhr.HEADERS_RECEIVED && xhr.getResponseHeader("Content-Type")?.startsWith("text/html")) {
        xhr.responseType = type;
      }
    };
    xhr.onload = () => {
      if (xhr.status === 200) return resolve(xhr);
      const message = xhr.response instanceof Document ? xhr.response.querySelector("#error-message")?.textContent : xhr.response;
      reject(new Error(message?.trim() || `The coordinator responded with HTTP status ${xhr.status}.`));
    };
    xhr.onerror = () => reject(new Error("The coordinator cannot be reached."));
    xhr.ontimeout = () => reject(new Error("The request to the coordinator timed out."));
    xhr.onabort = () => reject(signal?.reason);
    if (onProgress) xhr.upload.onprogress = onProgress;
    signal?.addEventListener("abort", () => xhr.abort());
    xhr.send(body);
  });
}

/**
 * Returns a function that loads an HTML fragment into target. Each call aborts the previous one.
 * If a call fails, the children with data-persistent remain, above the error.
 * @param {HTMLElement} target
 * @returns {(method: string, url: string, body?: Blob) => Promise<void>}
 */
export function createFragmentLoader(target) {
  let activeRequest = new AbortController();
  return async (method, url, body) => {
    activeRequest.abort();
    const { signal } = (activeRequest = new AbortController());
    target.ariaBusy = "true";
    try {
      const { response } = await sendRequest(method, url, { body, type: "document", signal });
      const focusedId = target.querySelector(":focus")?.id;
      target.replaceChildren(...response.body.childNodes);
      if (focusedId) document.getElementById(focusedId)?.focus();
    } catch (error) {
      if (signal.aborted) return;
      for (const child of target.querySelectorAll(":scope > :not([data-persistent])")) child.remove();
      target.append(createErrorAlert(getErrorMessage(error)));
    }
    target.ariaBusy = null;
  };
}

/** @param {string} text */
export function createErrorAlert(text) {
  return Object.assign(document.createElement("p"), { className: "alert error", textContent: text });
}

/** @param {unknown} error */
export function getErrorMessage(error) {
  return error instanceof Error ? error.message : String(error);
}

/**
 * Returns a form's fields, plus the browser's time zone, which is the default for windows.
 * @param {HTMLFormElement} form
 * @param {HTMLElement | null} [submitter]
 */
export function getFormFields(form, submitter) {
  const fields = new URLSearchParams({ zone: Intl.DateTimeFormat().resolvedOptions().timeZone });
  for (const [name, value] of new FormData(form, submitter)) fields.append(name, String(value));
  return fields;
}

/**
 * Navigates to result.next, which then shows result.notice.
 * @param {ActionResult} result
 */
export function followResult({ next = location.href, notice = "" }) {
  sessionStorage.setItem("notice", notice);
  location.assign(next);
}
