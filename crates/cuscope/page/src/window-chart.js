// Draws a window's rows of bars, and lets the reader choose one by pointer or keys.

import { html, useState } from "../libraries/index.js";
import { AXIS_PX, TimeChart, fitted } from "./time-axis.js";
import { duration, shortened } from "./units.js";
import { ROW_PX, barLabel, nearestBar } from "./window-model.js";

/**
 * @import { Point, Surface, Times } from "./time-axis.js"
 * @import { Bar, BarRow } from "./window-model.js"
 */

export const FINEST_WINDOW_NS = 200;
const REACH_PX = 5;

/**
 * The start of `words` that fits in `px`. A number is never cut, since it would read as another number.
 * @type {(pen: CanvasRenderingContext2D, words: string, px: number, hasFigure: boolean) => string}
 */
function fitting(pen, words, px, hasFigure) {
  const fits = (/** @type {string} */ it) => pen.measureText(it).width <= px;
  if (hasFigure) return [words, words.split(",")[0], words.split(" ")[0]].find(fits) ?? "";
  let kept = words.slice(0, px / 3);
  if (kept === words && fits(kept)) return kept;
  while (kept && !fits(`${kept}…`)) kept = kept.slice(0, Math.floor(kept.length * 0.9));
  return `${kept}…`;
}

/** @type {(surface: Surface, row: BarRow, marked: ?Set<Bar>) => void} */
function drawBars({ pen, x, width, colour }, { y, bars }, marked) {
  let paintedTo = -1;
  for (const bar of bars) {
    const [start, end] = [Math.max(0, x(bar.at)), Math.min(width, x(bar.at + bar.ns))];
    const isMarked = marked?.has(bar);
    if (end < start || (end <= paintedTo && !isMarked)) continue;
    // Work is always drawn wide enough to see. Gaps are not widened, or a busy GPU would look idle.
    const length = bar.gap && !isMarked ? end - start : Math.max(end - start - (end - start > 3 ? 1 : 0), 1);
    paintedTo = bar.gap ? paintedTo : start + length;
    pen.globalAlpha = marked && !isMarked ? 0.45 : 1;
    pen.fillStyle = colour(`fill-${bar.path?.at(-1).kind ?? bar.kind}`);
    pen.fillRect(start, y, length, ROW_PX - 1);
    if (length < 26) continue;
    pen.globalAlpha = 1;
    pen.fillStyle = colour(marked && !isMarked ? "ink" : "on-fill");
    pen.fillText(fitting(pen, barLabel(bar), length - 6, !!bar.gap), start + 3, y + ROW_PX / 2);
  }
  pen.globalAlpha = 1;
}

/**
 * The bar that a key leads to from the `chosen` one.
 * @type {(rows: BarRow[], chosen: ?Bar, key: string, view: Times) => Bar | undefined}
 */
function barAfterKey(rows, chosen, key, view) {
  const filled = rows.filter((row) => row.bars.length > 0);
  const at = filled.findIndex((row) => row.bars.includes(chosen));
  if (at < 0) return filled[0] && nearestBar(filled[0].bars, view[0]);
  const { bars } = filled[at];
  const middle = (Math.max(chosen.at, view[0]) + Math.min(chosen.at + chosen.ns, view[1])) / 2;
  const inRow = (/** @type {?BarRow} */ row) => row && nearestBar(row.bars, middle);
  const index = bars.indexOf(chosen);
  const sideways = {
    ArrowLeft: bars[index - 1],
    ArrowRight: bars[index + 1],
    Home: bars[0],
    End: bars.at(-1),
  };
  return { ...sideways, ArrowUp: inRow(filled[at - 1]), ArrowDown: inRow(filled[at + 1]) }[key];
}

/**
 * With any `marked` bars, all others are faded.
 * @type {(props: { rows: BarRow[], extent: Times, view: Times, onView: (view: Times) => void, chosen: ?Bar,
 *   onChoose: (bar: Bar) => void, marked: ?Set<Bar>, children: any }) => any}
 */
export function WindowChart({ rows, extent, view, onView, chosen, onChoose, marked, children }) {
  const [hovered, setHovered] = useState(null);
  const chosenRow = rows.find((row) => row.bars.includes(chosen));
  const draw = (/** @type {Surface} */ surface) => {
    const { pen, x, top, width, colour } = surface;
    for (const row of rows.filter(({ y }) => y + ROW_PX > top && y < top + pen.canvas.clientHeight)) {
      pen.fillStyle = colour("soft");
      if (row.heading) pen.fillText(shortened(row.heading, 160), 0, row.y + ROW_PX / 2 + 2);
      drawBars(surface, row, marked);
    }
    if (!chosenRow) return;
    const [start, end] = [Math.max(-2, x(chosen.at)), Math.min(width + 2, x(chosen.at + chosen.ns))];
    Object.assign(pen, { strokeStyle: colour("ink"), lineWidth: 2 });
    if (end >= start) pen.strokeRect(start, chosenRow.y, Math.max(2, end - start), ROW_PX - 1);
  };
  const barAt = (/** @type {?Point} */ point) => {
    const row = point && rows.find(({ y }) => point.y >= y && point.y < y + ROW_PX);
    const bar = row && nearestBar(row.bars, point.x.invert(point.px));
    return bar && point.px > point.x(bar.at) - REACH_PX && point.px < point.x(bar.at + bar.ns) + REACH_PX
      ? bar
      : null;
  };
  const onKey = (/** @type {string} */ key) => {
    if (key === "Enter" && chosen)
      onView(fitted([chosen.at - chosen.ns, chosen.at + 2 * chosen.ns], extent, FINEST_WINDOW_NS));
    if (!/^(Arrow|Home|End)/.test(key)) return key === "Enter";
    const bar = barAfterKey(rows, chosen, key, view);
    if (!bar) return true;
    onChoose(bar);
    const half = (view[1] - view[0]) / 2;
    if (bar.at > view[1] || bar.at + bar.ns < view[0])
      onView(fitted([bar.at - half, bar.at + half], extent, FINEST_WINDOW_NS));
    return true;
  };
  return html`
    <${TimeChart} name="Events. Arrow keys choose one, Enter zooms to it, plus and minus zoom."
      extent=${extent} view=${view} onView=${onView} shortestNs=${FINEST_WINDOW_NS} height=${AXIS_PX + (rows.length + 0.3) * ROW_PX}
      reveal=${chosenRow && [chosenRow.y, chosenRow.y + ROW_PX + 2]} draw=${draw} drawn=${[rows, chosen, marked]} onKey=${onKey}
      onPoint=${(point) => setHovered(barAt(point))} onPick=${(point) => barAt(point) && onChoose(barAt(point))}>
      ${children}
    <//>
    <p class="readout">${
      hovered
        ? `${duration(hovered.ns)}: ${shortened(barLabel(hovered), 120)}`
        : "A click names an event. Arrow keys choose another, and Enter zooms to it."
    }</p>`;
}
