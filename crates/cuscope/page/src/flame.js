// A flame graph that zooms and searches: of a report, or of the difference between two runs.

import { html, useMemo, useRef, useState } from "../libraries/index.js";
import {
  Choice,
  Facts,
  LineLink,
  ScopeChoice,
  Search,
  WholeName,
  useFocusLater,
  useWidth,
} from "./controls.js";
import { HIDDEN_FRAMES, data, label, place, text } from "./data.js";
import {
  findBoxes,
  layOut,
  neighbour,
  nodeLabel,
  nodeWords,
  nodesOfComparison,
  nodesOfReport,
} from "./flame-model.js";
import { Link, useRequests } from "./navigation.js";
import { change, counted, duration, matcher, number, percent, shortened, sum } from "./units.js";

/**
 * @import { Box, FlameNode } from "./flame-model.js"
 * @typedef {{ words: string, matches?: (node: FlameNode) => boolean }} Query
 * @typedef {{ all: any[], nodes: FlameNode[], isCut: boolean, scope?: string }} Tree
 */

const LEVEL_PX = 20;
const NARROWEST_PX = 2;
const LISTED_MATCHES = 5;
/** @type {Query} */
const NO_QUERY = { words: "" };

/**
 * @type {(props: { tree: Tree, weigh: (values: any[]) => number, query: Query, onQuery: (query: Query) => void,
 *   colour: (node: FlameNode) => string, figures: (node: FlameNode) => string, Panel: any, children: any }) => any}
 */
function FlameGraph({ tree, weigh, query, onQuery, colour, figures, Panel, children }) {
  const kinds = useMemo(() => new Set(tree.nodes.map((it) => it.frame.kind)), [tree]);
  const hasChoice = kinds.has("library") || kinds.has("wrapper");
  const [frameChoice, setFrameChoice] = useState("Libraries");
  const matches = useMemo(() => {
    const [test, known] = [matcher(query.words), new Map()];
    const key = (/** @type {FlameNode} */ it) => it.sides ?? it.frame;
    const hasWords = (it) => known.get(key(it)) ?? known.set(key(it), test(nodeWords(it))).get(key(it));
    return query.matches ?? (test && hasWords);
  }, [query]);
  // A frame that matches the search is shown even if its kind is hidden.
  const root = useMemo(() => {
    const kept = (it) => !HIDDEN_FRAMES[frameChoice].includes(it.frame.kind) || matches?.(it);
    return layOut(tree.all, tree.nodes, weigh, kept);
  }, [tree, weigh, frameChoice, matches]);
  const found = useMemo(() => matches && findBoxes(root, matches), [root]);

  const [state, setState] = useState(null);
  const isCurrent = state?.root === root;
  const zoomed = isCurrent ? state.zoomed : root;
  const chosen = isCurrent ? state.chosen : (query.matches && found.outermost[0]) || root;
  const [hovered, setHovered] = useState(null);
  const graph = useRef(null);
  const [width, focusLater] = [useWidth(graph), useFocusLater(graph)];
  const choose = (/** @type {Box} */ box, zoom = zoomed) => {
    setState({ root, chosen: box, zoomed: zoom });
    setHovered(null);
    focusLater('[aria-current="true"]');
  };
  const onKeyDown = (/** @type {KeyboardEvent} */ event) => {
    if (event.altKey || event.ctrlKey || event.metaKey) return;
    if (event.key === "Escape") return choose(chosen, root);
    if (!event.key.startsWith("Arrow")) return;
    event.preventDefault();
    choose(neighbour(chosen, event.key, zoomed) ?? chosen);
  };

  const scale = 1 / (zoomed.x1 - zoomed.x0 || 1);
  const [needed, narrow] = [new Set(chosen.ancestors()), []];
  const boxes = zoomed.ancestors().reverse();
  for (let at = boxes.length - 1; at < boxes.length; at++) {
    const isWide = (/** @type {Box} */ it) => (it.x1 - it.x0) * scale * width >= NARROWEST_PX;
    const children = boxes[at].children ?? [];
    boxes.push(...children.filter((it) => isWide(it) || needed.has(it)));
    if (!children.every(isWide)) narrow.push(children.filter((it) => !isWide(it)));
  }
  // Frames that are too narrow to draw get one block, or they would look like their caller's own time.
  const block = (/** @type {Box[]} */ rest) => {
    const [left, size] = [(rest[0].x0 - zoomed.x0) * scale, (rest.at(-1).x1 - rest[0].x0) * scale];
    const state = rest.some((it) => found?.above.has(it)) ? "match" : "";
    return html`<span class=${state} style=${`left:${100 * left}%;width:${100 * size}%;top:${rest[0].depth * LEVEL_PX}px`}>
      ${size * width > 120 && counted(rest.length, "narrow frame")}
    </span>`;
  };
  const levels = 1 + Math.max(boxes.at(-1).depth, narrow.at(-1)?.[0].depth ?? 0);
  const bar = (/** @type {Box} */ box) => {
    const [left, size] =
      box.depth < zoomed.depth ? [0, 1] : [(box.x0 - zoomed.x0) * scale, (box.x1 - box.x0) * scale || 1];
    const isFaded = found || box.depth < zoomed.depth;
    const state = found?.all.has(box) ? "match" : isFaded ? "faded" : "";
    const style = `left:${100 * left}%;width:${100 * size}%;top:${box.depth * LEVEL_PX}px;--fill:${colour(box.data)}`;
    const name = shortened(nodeLabel(box.data), 200);
    return html`<button class=${state} style=${style} tabindex=${box === chosen ? 0 : -1} aria-current=${box === chosen}
      aria-label=${`${name}, ${figures(box.data)}`} onClick=${() => choose(box, box)} onPointerEnter=${() => setHovered(box)}>
      ${size * width > 24 && name}
    </button>`;
  };
  const match = (/** @type {Box} */ box) =>
    html`<li><button onClick=${() => choose(box, box)}>${duration(box.value)} <code>${shortened(nodeLabel(box.data), 100)}</code></button></li>`;
  const foundNs = found && sum(found.outermost, (it) => it.value);
  return html`
    <div class="tools">
      <${Search} name="Search the frames" value=${query.words} onChange=${(words) => onQuery({ words })} />
      ${children}
      ${hasChoice && html`<${Choice} name="Frames" options=${Object.keys(HIDDEN_FRAMES)} value=${frameChoice} onChange=${setFrameChoice} />`}
      <button disabled=${zoomed === root} onClick=${() => choose(chosen, root)}>Zoom out</button>
      <output>${found && `${counted(found.all.size, "frame")}: ${duration(foundNs)}, ${percent(foundNs / (root.value || 1))} of the width`}</output>
    </div>
    ${tree.isCut && html`<p class="note">The page has no room for the narrowest frames.</p>`}
    ${found && html`<ul class="matches">${found.outermost.slice(0, LISTED_MATCHES).map(match)}</ul>`}
    <div class="chart">
      <div class="flames" tabindex="-1">
        <div ref=${graph} role="group" aria-label="Flame graph" style=${`height:${levels * LEVEL_PX}px`}
          onKeyDown=${onKeyDown} onPointerLeave=${() => setHovered(null)}>${boxes.map(bar)}${narrow.map(block)}</div>
      </div>
      <p class="readout">${
        hovered
          ? `${figures(hovered.data)}: ${shortened(nodeLabel(hovered.data), 120)}`
          : "A click zooms to a frame. Arrow keys move, Enter zooms in and Escape out."
      }</p>
      <div class="panel">
        ${chosen.data.frame && html`<${WholeName} id=${chosen.data.frame.name} />`}
        <${Panel} node=${chosen.data} tree=${tree} />
      </div>
    </div>`;
}

/** @type {Record<string, (values: number[]) => number>} */
const TIMES = { "GPU time": (values) => values[0], "Idle time": (values) => values[1] };

/** @type {(props: { node: FlameNode, tree: Tree }) => any} */
function ReportPanel({ node: { frame, values }, tree }) {
  const time = (/** @type {number} */ at) =>
    values[at] > 0 && `${duration(values[at])}, ${percent(values[at] / tree.all[at])}`;
  return html`
    <${Facts} pairs=${[
      ["GPU time", time(0)],
      ["idle time", time(1)],
      ["launches", values[2] > 0 && number(values[2])],
      ["file", text(frame?.file)],
    ]} />
    ${frame?.line && html`<p><${LineLink} line=${frame.line} /></p>`}
    ${
      frame?.kind === "work" &&
      data.kernels?.columns[0].cells.includes(frame.name) &&
      html`<p class="links"><${Link} to="kernels" request=${{ name: frame.name, scope: tree.scope }}>Show its row in Kernels<//></p>`
    }`;
}

/** @type {(props: { id: string }) => any} */
export function Flame({ id }) {
  const trees = useMemo(() => data[id].trees.map((it) => ({ ...it, nodes: nodesOfReport(it.nodes) })), []);
  const [tree, setTree] = useState(trees[0]);
  const [wantedTime, setTime] = useState("GPU time");
  const [query, setQuery] = useState(NO_QUERY);
  const timesOf = (it) => Object.keys(TIMES).filter((name) => TIMES[name](it.all) > 0);
  const time = timesOf(tree).includes(wantedTime) ? wantedTime : "GPU time";
  useRequests(id, ({ line, name, scope = tree.scope }) => {
    const matches = (/** @type {FlameNode} */ { frame }) =>
      line ? frame.line === line : frame.name === name;
    const share = (it, at) => sum(it.nodes.filter(matches), (node) => node.values[at]) / (it.all[at] || 1);
    const best =
      [tree, ...trees]
        .sort((a, b) => Number(b.scope === scope) - Number(a.scope === scope))
        .find((it) => it.nodes.some(matches)) ?? tree;
    setTree(best);
    setTime(share(best, 0) === 0 && share(best, 1) > 0 ? "Idle time" : "GPU time");
    setQuery({ words: line ? place(line) : label(name), matches });
  });
  const choose = (by, scope) => setTree(trees.find((it) => it.by === by && it.scope === scope) ?? tree);
  const figures = ({ values }) =>
    `${duration(TIMES[time](values))}, ${percent(TIMES[time](values) / (TIMES[time](tree.all) || 1))}`;
  const about = {
    "Call stack":
      "The code that launched each kernel, from the outermost call at the top. The program's own is yellow.",
    Range: "The ranges and operators in which each kernel was launched, from the outermost at the top.",
    "Class of kernel": "The trace has no stacks and no ranges, so its kernels are grouped by what they do.",
  };
  return html`
    <p class="about">
      ${time === "GPU time" ? about[tree.by] : "Where the host was while a GPU idled, from the outermost call at the top."}
      ${" "}A frame is as wide as its ${time === "GPU time" ? time : "idle time"}, summed over all ranks and streams.
    </p>
    <${FlameGraph} tree=${tree} weigh=${TIMES[time]} query=${query} onQuery=${setQuery} figures=${figures} Panel=${ReportPanel}
      colour=${({ frame }) => `var(--fill-${frame?.kind ?? "group"})`}>
      <${Choice} name="Width" options=${timesOf(tree)} value=${time} onChange=${setTime} />
      <${Choice} name="Grouping" options=${[...new Set(trees.map((it) => it.by))]} value=${tree.by} onChange=${(by) => choose(by, tree.scope)} />
      ${trees[0].scope === "steady" && html`<${ScopeChoice} value=${tree.scope} onChange=${(scope) => choose(tree.by, scope)} />`}
    <//>`;
}

/** @type {Record<string, (values: any[]) => number>} */
const RUNS = {
  "Both runs": ([base, later]) => base + later,
  Base: ([base]) => base,
  New: ([, later]) => later,
};

/** @type {(values: any[]) => string} */
function verdictWords([base, later, , verdict]) {
  if (verdict === "same") return "no clear change";
  return base > 0 && later > 0 && verdict !== "incomparable"
    ? `${verdict}, ${change(later / base - 1)}`
    : verdict;
}

/**
 * Only a change beyond the noise has a colour, which is stronger for a larger share of the time.
 * @type {(node: FlameNode) => string}
 */
function colourOfChange({ values: [base, later, , verdict] }) {
  const hue = { slower: "slower", appeared: "slower", faster: "faster", vanished: "faster" }[verdict];
  const strength = 25 + (75 * Math.abs(later - base)) / Math.max(base, later);
  return hue ? `color-mix(in srgb, var(--fill-${hue}) ${strength}%, white)` : "var(--fill-library)";
}

/** @type {(props: { node: FlameNode }) => any} */
function ComparisonPanel({ node: { values, sides = [] } }) {
  const [base, later, noise, , baseCount, laterCount] = values;
  const side = (lines, at) =>
    lines.map(
      (line) => html`<p>${at ? "New" : "Base"}: ${place(line)} <code>${text(line.source)}</code></p>`,
    );
  const pairs = [
    ["verdict", verdictWords(values)],
    ["base", duration(base)],
    ["new", duration(later)],
    ["difference", `${duration(later - base)} ± ${duration(noise)}`],
    ["launches", `${number(baseCount)} → ${number(laterCount)}`],
  ];
  return html`<${Facts} pairs=${pairs} />${sides.map(side)}`;
}

/** @type {(props: { id: string }) => any} */
export function DifferentialFlame({ id }) {
  const tree = useMemo(() => ({ ...data[id], nodes: nodesOfComparison(data[id].nodes) }), []);
  const [run, setRun] = useState("Both runs");
  const [query, setQuery] = useState(NO_QUERY);
  useRequests(id, ({ name }) => {
    const isAt = (lines, suffix) => lines.some((line) => place(line) + suffix === text(name));
    const matches = (/** @type {FlameNode} */ { frame, sides }) =>
      frame.name === name || isAt(sides[0], " of the base run") || isAt(sides[1], "");
    setRun("Both runs");
    setQuery({ words: label(name), matches });
  });
  const figures = ({ values }) => `${duration(values[0])} → ${duration(values[1])}, ${verdictWords(values)}`;
  return html`
    <p class="about">
      GPU time ${tree.perStep ? "per step" : "in all"}, by the code that launched it. Red is slower or new, blue is faster or
      ${" "}gone, and grey is no clear change. A frame is as wide as its time in ${run === "Both runs" ? "both runs together" : `the ${run.toLowerCase()} run`}.
    </p>
    <${FlameGraph} tree=${tree} weigh=${RUNS[run]} query=${query} onQuery=${setQuery} figures=${figures} Panel=${ComparisonPanel}
      colour=${colourOfChange}>
      <${Choice} name="Width" options=${Object.keys(RUNS)} value=${run} onChange=${setRun} />
    <//>`;
}
