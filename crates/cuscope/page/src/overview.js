// How busy each GPU was over the whole trace.

import { html, useState } from "../libraries/index.js";
import { data } from "./data.js";
import { AXIS_PX, TimeChart, fitted, moment } from "./time-axis.js";
import { greatest, printable } from "./units.js";

/** @import { Point, Surface, Times } from "./time-axis.js" */

const SERIES = {
  compute: "compute",
  overlap: "compute with communication",
  communication: "communication alone",
  transfer: "copies and sets",
};
const MARKS_PX = 10;
const STEPS_PX = 20;

/** @type {(layer: any) => Times} */
const timesOfLayer = ({ startNs, bucketNs, lanes }) => [
  startNs,
  startNs + bucketNs * Math.max(1, lanes[0][0].length),
];

/**
 * All GPU work, and any window that follows it.
 * @type {() => Times}
 */
export function wholeExtent() {
  const [first, last] = timesOfLayer(data.overview.layers.at(-1));
  const ends = data.timeline.windows.filter((it) => it.purpose.type === "end").map((it) => it.at + it.ns);
  return [Math.min(first, data.overview.steady?.[0] ?? first), Math.max(last, ...ends)];
}

/** @type {() => Times} */
export function steadyExtent() {
  const { steady } = data.overview;
  return steady ? fitted([steady[0], steady[0] + steady[1]], wholeExtent(), 1) : wholeExtent();
}

/** @type {() => number} */
export const finestOverviewNs = () => 16 * data.overview.layers[0].bucketNs;

/**
 * The share of each series in some time, from the finest buckets that cover it.
 * @type {(lane: number, from: number, to: number) => number[]}
 */
function sharesIn(lane, from, to) {
  const { layers, steady } = data.overview;
  const isSteady = steady && from >= Math.max(steady[0], layers[0].startNs) && to <= steady[0] + steady[1];
  const { startNs, bucketNs, lanes } = isSteady ? layers[0] : layers.at(-1);
  const [first, end] = [(from - startNs) / bucketNs, (to - startNs) / bucketNs];
  return lanes[lane].map((percents) => {
    let total = 0;
    for (let at = Math.max(0, Math.floor(first)); at < Math.min(end, percents.length); at++) {
      total += percents[at] * (Math.min(end, at + 1) - Math.max(first, at));
    }
    return total / (end - first) / 100;
  });
}

/** @type {(surface: Surface, from: number, ns: number, least?: number) => [number, number]} */
function pixels({ x, width }, from, ns, least = 0) {
  const start = Math.max(x.range()[0], x(from));
  return x(from + ns) < start || start > width
    ? [0, 0]
    : [start, Math.max(least, Math.min(width, x(from + ns)) - start)];
}

/** @type {(surface: Surface, y: number) => void} */
function drawSteps(surface, y) {
  const { pen, colour } = surface;
  for (const [step, at, ns, isSteady] of data.overview.steps) {
    const [start, length] = pixels(surface, at, ns);
    if (length <= 0) continue;
    pen.fillStyle = colour(isSteady ? "line" : "wash");
    pen.fillRect(start, y, Math.max(length - 1.5, length / 2), STEPS_PX - 3);
    if (length < 14) continue;
    const names = [!isSteady && `step ${step}, not steady`, `step ${step}`, `${step}`];
    pen.fillStyle = colour(isSteady ? "ink" : "soft");
    pen.fillText(
      names.find((it) => it && pen.measureText(it).width + 8 < length) ?? "",
      start + 4,
      y + STEPS_PX / 2 - 1,
    );
  }
}

/** @type {(surface: Surface, lane: number, y: number, height: number) => void} */
function drawLane({ pen, x, width, colour }, lane, y, height) {
  const [left, colours] = [x.range()[0], Object.keys(SERIES).map(colour)];
  pen.fillStyle = colour("wash");
  pen.fillRect(left, y, width - left, height);
  for (let px = left; px < width; px++) {
    let free = height;
    sharesIn(lane, x.invert(px), x.invert(px + 1)).forEach((share, series) => {
      const part = Math.min(free, share * height);
      if (part <= 0) return;
      pen.fillStyle = colours[series];
      pen.fillRect(px, y + (free -= part), 1, part);
    });
  }
}

/**
 * The stretches that findings leave out, or in which tracing was off.
 * @type {() => { at: number, ns: number, words: string }[]}
 */
function shadedStretches() {
  const { steady, untraced, layers } = data.overview;
  const [first, last] = timesOfLayer(layers.at(-1));
  const end = steady && steady[0] + steady[1];
  const outside = steady
    ? [
        { at: first, ns: steady[0] - first, words: "start-up" },
        { at: end, ns: last - end, words: "after the steps" },
      ]
    : [];
  const stalled = { at: last, ns: wholeExtent()[1] - last, words: "no GPU work finished" };
  const off = untraced.map(([at, ns]) => ({ at, ns, words: "not traced" }));
  return [...off, ...[...outside, stalled].filter((it) => it.ns > layers.at(-1).bucketNs)];
}

/**
 * `onOpen` takes the index of a window that the reader has picked.
 * @type {(props: { view: Times, onView: (view: Times) => void, current: ?number, onOpen: (index: number) => void }) => any}
 */
export function Overview({ view, onView, current, onOpen }) {
  const { labels, steps, steady, layers } = data.overview;
  const { windows, hasIdleTime } = data.timeline;
  const [cursor, setCursor] = useState(null);
  const top = AXIS_PX + MARKS_PX + (steps.length ? STEPS_PX : 0);
  const lanePx = Math.max(5, Math.min(64, Math.floor(280 / labels.length)));
  const bottom = top + labels.length * lanePx;

  const draw = (/** @type {Surface} */ surface) => {
    const { pen, x, colour } = surface;
    drawSteps(surface, AXIS_PX + MARKS_PX);
    labels.forEach((name, lane) => {
      const y = top + lane * lanePx;
      if (y + lanePx < surface.top || y > surface.top + pen.canvas.clientHeight) return;
      drawLane(surface, lane, y, lanePx - Math.ceil(lanePx / 16));
      pen.fillStyle = colour("ink");
      const words = printable(x.range()[0] < 100 ? name.split(",")[0] : name);
      if (lane % Math.ceil(14 / lanePx) === 0) pen.fillText(words, 0, y + lanePx / 2, x.range()[0] - 6);
    });
    for (const { at, ns, words } of shadedStretches()) {
      const [start, length] = pixels(surface, at, ns);
      pen.fillStyle = colour("shade");
      pen.fillRect(start, top, length, bottom - top);
      pen.fillStyle = colour("soft");
      if (length > pen.measureText(words).width + 12) pen.fillText(words, start + 6, top + 10);
    }
    windows.forEach(({ at, ns }, index) => {
      const [start, length] = pixels(surface, at, ns, 3);
      pen.fillStyle = colour("soft");
      pen.fillRect(start, AXIS_PX + 3, length, 3);
      pen.strokeStyle = colour("alert");
      if (index === current && length) pen.strokeRect(start, AXIS_PX + 0.5, length, bottom - AXIS_PX - 1);
    });
  };

  const windowAt = (/** @type {number} */ ns, /** @type {number} */ slackNs) => {
    const holding = windows.filter((it) => ns >= it.at - slackNs && ns <= it.at + it.ns + slackNs);
    return windows.indexOf(greatest(holding, (it) => -it.ns));
  };
  const open = (/** @type {number} */ index) => index >= 0 && onOpen(index);
  const cursorOf = (/** @type {?Point} */ point) => {
    if (!point || point.px < point.x.range()[0]) return null;
    const [ns, lane] = [point.x.invert(point.px), Math.floor((point.y - top) / lanePx)];
    return {
      ns,
      lengthNs: point.x.invert(point.px + 1) - ns,
      lane: Math.max(0, Math.min(labels.length - 1, lane)),
    };
  };
  const onPick = (/** @type {Point} */ point) => {
    const picked = cursorOf(point);
    setCursor(picked);
    if (picked) open(windowAt(picked.ns, 3 * picked.lengthNs));
  };
  const onKey = (/** @type {string} */ key) => {
    const lengthNs = (view[1] - view[0]) / 50;
    const from =
      cursor?.ns >= view[0] && cursor.ns <= view[1]
        ? cursor
        : { ns: view[0] - lengthNs, lane: cursor?.lane ?? 0 };
    if (key === "Enter") open(windowAt(from.ns + lengthNs / 2, lengthNs / 2));
    const [across, down] =
      { ArrowLeft: [-1, 0], ArrowRight: [1, 0], ArrowUp: [0, -1], ArrowDown: [0, 1] }[key] ?? [];
    if (across == null) return key === "Enter";
    const [ns] = fitted([from.ns + across * lengthNs, from.ns + (across + 1) * lengthNs], wholeExtent(), 1);
    setCursor({
      ns,
      lengthNs,
      lane: Math.max(0, Math.min(labels.length - 1, from.lane + down)),
      isKeyed: true,
    });
    const beyond = Math.min(0, ns - view[0]) + Math.max(0, ns + lengthNs - view[1]);
    if (beyond) onView([view[0] + beyond, view[1] + beyond]);
    return true;
  };

  const readout = ({ ns, lengthNs, lane }) => {
    const shares = sharesIn(lane, ns, ns + lengthNs);
    const share = (it) => (it < 0.005 ? "under 1%" : `${Math.round(100 * it)}%`);
    const parts = Object.values(SERIES).flatMap((name, at) =>
      shares[at] > 0 ? [`${name} ${share(shares[at])}`] : [],
    );
    const shaded = shadedStretches().find((it) => ns >= it.at && ns < it.at + it.ns)?.words;
    // Work that hangs, or that a killed process had not yet handed over, has no record.
    const isAfterAll = !sharesIn(lane, ns, wholeExtent()[1] + 1).some(Boolean);
    const nothing =
      shaded === "not traced" || isAfterAll ? "nothing recorded" : hasIdleTime ? "idle" : "no selected work";
    return `${printable(labels[lane])} at ${moment(ns, lengthNs)}${shaded ? ` (${shaded})` : ""}: ${parts.join(", ") || nothing}`;
  };
  const isUsed = (_, at) => layers.at(-1).lanes.some((lane) => lane[at].some(Boolean));
  const cursorY = cursor && top + cursor.lane * lanePx;
  return html`<div class="chart overview">
    <${TimeChart} name="Each GPU's activity. Arrow keys move, Enter opens a marked stretch, plus and minus zoom."
      extent=${wholeExtent()} view=${view} onView=${onView} shortestNs=${finestOverviewNs()} height=${bottom + 5}
      left=${(width) => (width < 600 ? 56 : Math.min(130, 14 + 6.5 * greatest(labels, (it) => it.length).length))}
      reveal=${cursor?.isKeyed ? [cursorY, cursorY + lanePx] : undefined} drawn=${[current]}
      cursor=${cursor && { ns: cursor.ns, y: cursorY, height: lanePx }}
      draw=${draw} onPoint=${(point) => setCursor(cursorOf(point))} onPick=${onPick} onKey=${onKey}>
      ${Object.entries(SERIES)
        .filter(isUsed)
        .map(([kind, name]) => html`<span class="key ${kind}">${name}</span>`)}
      ${steady && html`<button onClick=${() => onView(steadyExtent())}>Steady state</button>`}
    <//>
    <p class="readout" aria-live=${cursor?.isKeyed ? "polite" : "off"}>
      ${cursor ? readout(cursor) : "Drag to pan. Ctrl and the wheel, or two fingers, zoom. A click under a mark opens that stretch."}
    </p>
  </div>`;
}
