// The details that an expanded row of a table shows.

import { html } from "../libraries/index.js";
import { ArrowList, Facts, LineLink, TimeBar, WholeName } from "./controls.js";
import { label } from "./data.js";
import { Histogram } from "./histogram.js";
import { Link } from "./navigation.js";
import { isNumeric, kernelsOf } from "./table-model.js";
import { counted, launches, number } from "./units.js";

/**
 * @import { Line } from "./data.js"
 * @import { Breakdown, Column, TableModel } from "./table-model.js"
 */

const LISTED_KERNELS = 8;
const HISTOGRAM_TITLES = {
  delays: "Delays from launch to start",
  ranges: "Durations on the host",
  operators: "Durations on the host",
  shapes: "Durations on the host, for all shapes",
  blocked: "Durations of all its calls in the trace",
};

/** @type {(props: { line: Line, scope: string }) => any} */
export function KernelsOfLine({ line, scope }) {
  const kernels = kernelsOf(line, scope);
  const item = ({ name, ns, count }) => html`<li>
    <${TimeBar} ns=${ns} most=${kernels[0].ns} kind="compute" /><span class="count">${launches(count)}</span>
    <span><${Link} to="kernels" request=${{ name, scope }} data-item><code>${label(name)}</code><//></span>
  </li>`;
  return (
    kernels.length > 0 &&
    html`<div class="origins">
    <h4>Its kernels</h4>
    <${ArrowList} tag="ul">${kernels.slice(0, LISTED_KERNELS).map(item)}<//>
    <${Link} to="kernels" request=${{ line, scope }}>${kernels.length > LISTED_KERNELS ? `Show all ${number(kernels.length)}` : "Show them"} in Kernels<//>
  </div>`
  );
}

/** @type {(props: { table: TableModel, breakdown: Breakdown }) => any} */
function LinesOfRow({ table, breakdown: { lines, all } }) {
  const counts = table.id === "calls" ? (count) => counted(count, "call") : launches;
  const item = ({ line, ns, count }) => html`<li>
    <${TimeBar} ns=${ns} most=${lines[0].ns} kind="compute" /><span class="count">${counts(count)}</span>
    <span><${LineLink} line=${line} data-item /></span>
  </li>`;
  return (
    lines.length > 0 &&
    html`<div class="origins">
    <h4>${all > lines.length ? `The heaviest ${lines.length} of its ${number(all)} lines` : "Its lines"}
      ${table.id === "calls" ? ", by time in the call" : ", by GPU time"}${table.id === "shapes" && " for all shapes"}</h4>
    <${ArrowList} tag="ul">${lines.map(item)}<//>
  </div>`
  );
}

/** @type {(props: { table: TableModel, row: number }) => any} */
export function OpenRow({ table, row }) {
  const filled = table.columns.filter((column) => column.cells[row] != null);
  const isWhole = (/** @type {Column} */ it) =>
    ["Symbol", "Path"].includes(it.unit) ||
    it.key === "name" ||
    (it.key === "function" && table.id === "functions") ||
    (!isNumeric(it) && table.display(it, row).includes("…"));
  const heading = (/** @type {Column} */ it) => it.title ?? it.key.replace(/_ns$/, "").replaceAll("_", " ");
  const whole = (/** @type {Column} */ it, /** @type {number} */ at) => {
    const line = it.key === "file" ? table.value("line", row) : null;
    return html`${(at > 0 || it.key !== "name") && html`<h4>${heading(it)}</h4>`}
      <${WholeName} id=${it.cells[row]} suffix=${line == null ? "" : `:${line}`} />`;
  };
  const others = filled.filter((it) => !isWhole(it) && it.title == null && it.key !== "line");
  const [line, origin] = [table.line(row), table.origin(row)];
  const durations = table.breakdown(row) ?? origin;
  const [at, name] = [
    table.value("offset_ns", row),
    table.value(table.id === "functions" ? "function" : "name", row),
  ];
  const moment = {
    at,
    ns: table.value("max_ns", row) ?? table.value("duration_ns", row) ?? 0,
    rank: table.value("rank", row),
  };
  const isFrame =
    name != null &&
    (table.isOfKernels ||
      ["kernels-and-copies", "gpu-time-by-line", "functions", "ranges", "operators", "shapes"].includes(
        table.id,
      ));
  return html`<div class="opened">
    ${filled.filter(isWhole).map(whole)}
    <${Facts} pairs=${others.map((it) => [heading(it), table.display(it, row), it.about])} />
    <div class="beside">
      ${durations && html`<${Histogram} title=${HISTOGRAM_TITLES[table.id] ?? "Durations"} ...${durations} />`}
      ${origin && !line && html`<${LinesOfRow} table=${table} breakdown=${origin} />`}
      ${line && table.id === "lines" && html`<${KernelsOfLine} line=${line} scope=${table.scope} />`}
    </div>
    <p class="links">
      ${line && html`<${Link} to="source" request=${{ line, scope: table.scope }}>Show the line<//>`}
      ${(isFrame || (table.id === "lines" && line)) && html`<${Link} to="flame" request=${{ ...(isFrame ? { name } : { line }), scope: table.scope }}>Show it in the flame graph<//>`}
      ${at != null && html`<${Link} to="timeline" request=${moment}>Show it on the timeline<//>`}
    </p>
  </div>`;
}
