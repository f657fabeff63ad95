// @ts-check
// Updates the element #live by polling the page's URL and patching the DOM.

import { drawChart } from "./chart.js";
import { getErrorMessage, sendRequest } from "./request.js";

const timeFormat = new Intl.DateTimeFormat(undefined, { dateStyle: "medium", timeStyle: "medium" });

/** @param {ParentNode} root */
function localizeTimes(root) {
  for (const time of root.querySelectorAll("time")) time.textContent = timeFormat.format(new Date(time.dateTime));
}

/**
 * Patches oldNode to equal newNode. It reuses nodes, so that focus and selection are preserved.
 * It skips the chart, lazily loaded fragments, and forms that are dirty or being submitted.
 * @param {Node} oldNode
 * @param {Node} newNode
 */
function patchNode(oldNode, newNode) {
  if (!(oldNode instanceof Element && newNode instanceof Element)) {
    if (oldNode.nodeValue !== newNode.nodeValue) oldNode.nodeValue = newNode.nodeValue;
    return;
  }
  if (oldNode.matches("#chart, [data-fragment-url], [data-dirty], [aria-busy]") || oldNode.isEqualNode(newNode)) return;
  for (const name of oldNode.getAttributeNames()) if (!newNode.hasAttribute(name)) oldNode.removeAttribute(name);
  for (const { name, value } of newNode.attributes) if (oldNode.getAttribute(name) !== value) oldNode.setAttribute(name, value);

  // An element with an id is matched by id; any other node, by its index among those with the same nodeName.
  const getKey = (/** @type {Node} */ node) => (node instanceof Element && node.id ? `#${node.id}` : node.nodeName);
  const unmatchedByKey = Map.groupBy(oldNode.childNodes, getKey);
  const children = [...newNode.childNodes].map((child) => {
    const oldChild = unmatchedByKey.get(getKey(child))?.shift();
    if (oldChild) patchNode(oldChild, child);
    return oldChild ?? child;
  });
  for (const obsoleteChild of [...unmatchedByKey.values()].flat()) obsoleteChild.remove();
  children.forEach((child, i) => {
    if (oldNode.childNodes[i] !== child) oldNode.insertBefore(child, oldNode.childNodes[i] ?? null);
  });
}

/** Exceeds the server's pageTimeout, so that the server's more specific error arrives first. */
const timeoutMillis = 10_000;

let activeRequest = new AbortController();

/** Updates #live, or shows the error in #stale-banner. */
export async function refreshPage() {
  const liveElement = document.getElementById("live");
  const staleBanner = document.getElementById("stale-banner");
  if (!liveElement || !staleBanner) return;
  activeRequest.abort();
  const { signal } = (activeRequest = new AbortController());
  try {
    const { response } = await sendRequest("GET", location.href, { type: "document", signal, timeoutMillis });
    localizeTimes(response);
    const focused = document.activeElement;
    patchNode(liveElement, response.getElementById("live"));
    if (focused instanceof HTMLElement && focused !== document.activeElement) focused.focus({ preventScroll: true });
    staleBanner.textContent = "";
    drawChart(liveElement);
  } catch (error) {
    if (!signal.aborted) staleBanner.textContent = `This page is out of date. ${getErrorMessage(error)}`;
  }
}

/** Loads the element with data-fragment-url, which is too expensive to render with the page. */
async function refreshFragment() {
  const container = document.querySelector("[data-fragment-url]");
  if (!(container instanceof HTMLElement) || !container.firstElementChild) return;
  const { response } = await sendRequest("GET", container.dataset.fragmentUrl ?? "", { type: "document" });
  localizeTimes(response);
  patchNode(container.firstElementChild, response.body.firstElementChild);
}

/**
 * Runs task forever. The delay between runs is ten times the task's duration, and at least one second.
 * @param {() => Promise<void>} task
 * @param {number} maxDelayMillis the upper bound on the delay
 * @param {number} delayMillis the delay before the first run
 */
async function runPollLoop(task, maxDelayMillis, delayMillis) {
  for (;;) {
    await new Promise((resolve) => setTimeout(resolve, delayMillis));
    let startMillis = performance.now();
    // The duration of a failed request does not measure the task's cost. refreshPage displays the error.
    if (!document.hidden) await task().catch(() => (startMillis = performance.now()));
    delayMillis = Math.min(Math.max(1000, 10 * (performance.now() - startMillis)), maxDelayMillis);
  }
}

/** Starts polling, if the page has a #live element. */
export function startLiveUpdates() {
  localizeTimes(document);
  const liveElement = document.getElementById("live");
  if (!liveElement) return;
  drawChart(liveElement);
  runPollLoop(refreshPage, 3000, 1000);
  runPollLoop(refreshFragment, 300_000, 0);
}
