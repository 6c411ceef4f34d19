// All that the page knows of one event or gap on the timeline.

import { html } from "../libraries/index.js";
import { ArrowList, Facts, LineLink, WholeName } from "./controls.js";
import { data, frameLabel, label, lines, stackFrames, text } from "./data.js";
import { Link } from "./navigation.js";
import { counted, duration, offset, shortened } from "./units.js";
import { barLabel, hostDuring } from "./window-model.js";

/**
 * @import { Frame } from "./data.js"
 * @import { Bar } from "./window-model.js"
 */

const LISTED_DOINGS = 4;
const CAUSES = {
  host: "The host had not yet launched the next work.",
  other_stream: "The next work was queued, and waited for another stream.",
  between_launches: "The next work was queued behind the last, on the same stream.",
  after_launch: "The next work had been launched, and the GPU still did not start it.",
  not_traced: "Tracing was off, so the GPU may not have been idle at all.",
  unknown: "The launch of the next work is not in the trace.",
};
const BASES = {
  samples: "Samples in this gap found the host at",
  similar_gaps: "Samples in similar gaps found the host at",
  call: "The host was in a blocking call at",
  launch: "The next work was launched at",
};

/** @type {(props: { name: number, children?: any }) => any} */
function KernelLink({ name, children = html`<code>${label(name)}</code>` }) {
  const hasRow = data.kernels?.columns[0].cells.includes(name);
  return hasRow
    ? html`<${Link} to="kernels" request=${{ name }}>${children}<//>`
    : html`<code>${label(name)}</code>`;
}

/** @type {(props: { gap: any, window: any, where: string }) => any} */
function GapPanel({ gap, window, where }) {
  const { samples, ranges, calls } = hostDuring(window, gap);
  const sample = ({ line, inside, amount }) => html`<li>
    ${counted(amount, "sample")}${line && html` at <${LineLink} line=${line} />`}${inside && html` in <code>${shortened(text(inside.name), 100)}</code>`}
  </li>`;
  const named =
    (words) =>
    ({ name, amount }) =>
      html`<li>${duration(amount)} ${words} <code>${shortened(text(name), 100)}</code></li>`;
  const first = (items) => items.slice(0, LISTED_DOINGS);
  const notable = (items) => first(items).filter((it) => it.amount >= gap.ns / 50);
  const doings = [
    ...first(samples).map(sample),
    ...notable(ranges).map(named("in the range")),
    ...notable(calls).map(named("in the call")),
  ];
  const isBeyond = gap.at < window.at || gap.at + gap.ns > window.at + window.ns;
  const line = lines[gap.line];
  return html`
    <h4>${gap.cause === "not_traced" ? "Not traced" : "Idle"} for ${duration(gap.ns)}</h4>
    <p>${CAUSES[gap.cause]}</p>
    ${line && html`<p>${BASES[gap.basis]} <${LineLink} line=${line} />${gap.inside != null && html`, inside <code>${text(gap.inside)}</code>`}</p>`}
    <${Facts} pairs=${[
      ["where", where],
      ["from", offset(gap.at)],
      ["ran before", html`<${KernelLink} name=${gap.before} />`],
      ["ran after", html`<${KernelLink} name=${gap.after} />`],
    ]} />
    <h4>The host meanwhile${isBeyond && ", in the part that is shown"}</h4>
    ${doings.length ? html`<ul>${doings}</ul>` : html`<p>No sample fell into this gap, and no range or CUDA call that the page has covers much of it.</p>`}`;
}

/** @type {(props: { frames: Frame[], words: string }) => any} */
function StackList({ frames, words }) {
  const line = frames.findLast((frame) => frame.line)?.line;
  const item = (/** @type {Frame} */ frame) => html`<li class=${frame.kind}>
    <code>${shortened(text(frame.name), 200)}</code>${" "}
    ${frame.line ? html`<${LineLink} line=${frame.line} data-item />` : label(frame.file)}
  </li>`;
  return (
    frames.length > 0 &&
    html`
    ${line && html`<p>${words} <${LineLink} line=${line} /></p>`}
    <details>
      <summary>The whole stack, the innermost frame first</summary>
      <${ArrowList} tag="ol" class="stack">${[...frames].reverse().map(item)}<//>
    </details>`
  );
}

/** @type {(props: { bar: Bar, window: any }) => any} */
export function EventPanel({ bar, window }) {
  const { kind, name, at, ns, count, size, delay, where, path, stack, gap } = bar;
  if (gap) return html`<${GapPanel} gap=${gap} window=${window} where=${where} />`;
  const isWork = ["compute", "communication", "transfer", "unfinished"].includes(kind);
  const length = {
    samples: `about ${duration(ns)}, from ${counted(count, "sample")}`,
    unfinished: "never finished",
  };
  const pairs = [
    ["duration", length[kind] ?? duration(ns)],
    [kind === "unfinished" && delay != null ? "launched" : "from", offset(at)],
    ["where", where],
    ["queued behind it", kind === "unfinished" && count > 1 && `${count - 1} more`],
    [kind === "operator" ? "shapes" : "size", shortened(text(size), 400)],
    ["after its launch", kind !== "unfinished" && delay != null && duration(delay)],
  ];
  return html`
    ${path || kind === "merged" ? html`<h4><code>${path ? frameLabel(path.at(-1)) : barLabel(bar)}</code></h4>` : html`<${WholeName} id=${name} />`}
    <${Facts} pairs=${pairs} />
    <${StackList} frames=${path ?? stackFrames(stack)} words=${isWork ? "Launched at" : kind === "merged" ? "The longest was launched at" : path ? "At" : "Called at"} />
    ${
      isWork &&
      data.kernels?.columns[0].cells.includes(name) &&
      html`<p class="links"><${KernelLink} name=${name}>Show its row in Kernels<//></p>`
    }`;
}
