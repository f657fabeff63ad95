// @ts-check
// The throughput chart. The cluster stores no rate history, so each tab stores the rates that it has displayed: a job's
// chart includes the samples taken while that job was in a list.

/** @typedef {[time: number, rate: number]} Sample */

const retentionMillis = 30 * 60_000;
/** A rate is an average over about this interval, so a single sample is drawn with this width. */
const rateWindowMillis = 5000;
/** The line has a gap between samples that are further apart than this. */
const maxGapMillis = 15_000;
/** With retentionMillis, this keeps the samples within the sessionStorage quota. */
const maxSeries = 60;

/** @type {Map<string, Sample[]>} in least recently used order */
const samplesBySeries = new Map(JSON.parse(sessionStorage.getItem("rates") ?? "[]"));
addEventListener("pagehide", () => sessionStorage.setItem("rates", JSON.stringify([...samplesBySeries])));

/**
 * Appends the element's rate to its series, and evicts old samples and series.
 * @param {HTMLElement} element has data-series and data-rate
 * @param {number} now
 */
function recordSample({ dataset: { series = "", rate } }, now) {
  const value = Number(Number(rate).toPrecision(4));
  const samples = (samplesBySeries.get(series) ?? []).filter(([time]) => time > now - retentionMillis);
  if (now - rateWindowMillis - (samples.at(-1)?.[0] ?? 0) > maxGapMillis) samples.push([now - rateWindowMillis, value]);
  samples.push([now, value]);
  samplesBySeries.delete(series);
  samplesBySeries.set(series, samples);
  if (samplesBySeries.size > maxSeries) samplesBySeries.delete([...samplesBySeries.keys()][0]);
}

/**
 * Splits samples wherever two are more than maxGapMillis apart.
 * @param {Sample[]} samples
 */
function splitAtGaps(samples) {
  /** @type {Sample[][]} */
  const segments = [];
  samples.forEach((sample, i) => {
    if (i === 0 || sample[0] - samples[i - 1][0] > maxGapMillis) segments.push([]);
    segments.at(-1)?.push(sample);
  });
  return segments;
}

/**
 * Records every rate on the page, and draws the series of liveElement.
 * @param {HTMLElement} liveElement
 */
export function drawChart(liveElement) {
  const now = Date.now();
  for (const element of document.querySelectorAll("[data-rate]")) recordSample(/** @type {HTMLElement} */ (element), now);
  const samples = samplesBySeries.get(liveElement.dataset.series ?? "") ?? [];
  const chart = document.getElementById("chart");
  const caption = chart?.querySelector("figcaption");
  const peakRate = Math.max(0, ...samples.map(([, rate]) => rate));
  if (!chart || !caption || peakRate === 0) return;

  const [firstTime, lastTime] = [samples[0][0], samples[samples.length - 1][0]];
  const scaleTime = (/** @type {number} */ time) => (600 * (time - firstTime)) / (lastTime - firstTime);
  let [linePath, areaPath] = ["", ""];
  for (const segment of splitAtGaps(samples)) {
    const points = segment.map(([time, rate]) => `${scaleTime(time)},${100 - (100 * rate) / peakRate}`).join(" ");
    linePath += `M${points}`;
    areaPath += `M${scaleTime(segment[0][0])},100 ${points}V100z`;
  }
  chart.querySelector(".line")?.setAttribute("d", linePath);
  chart.querySelector(".area")?.setAttribute("d", areaPath);
  const [startLabel, endLabel] = [firstTime, lastTime].map((time) => new Date(time).toLocaleTimeString());
  caption.textContent = `Records per second from ${startLabel} to ${endLabel}; at most ${peakRate.toLocaleString("en", { maximumSignificantDigits: 3 })}`;
  chart.hidden = false;
}
