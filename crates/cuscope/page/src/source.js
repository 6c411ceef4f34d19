// The user's lines, function by function, with their GPU time and idle time beside them.

import { Fragment, html, useMemo, useRef, useState } from "../libraries/index.js";
import { ArrowList, ScopeChoice, Search, TimeBar, WholeName, useFocusLater } from "./controls.js";
import { data, findings, label, lines, place, text } from "./data.js";
import { Link, useRequests } from "./navigation.js";
import { KernelsOfLine } from "./table-row.js";
import { counted, duration, greatest, matcher, number, sum } from "./units.js";

/**
 * @import { Line } from "./data.js"
 * @typedef {{ line: Line, gpu: number, idle: number, gpuBeneath: number, idleBeneath: number }} TimedLine
 */

const FIRST_FUNCTIONS = 4;
const MORE_FUNCTIONS = 40;
/** A longer function first shows only so many of its lines, the hottest. */
const FIRST_LINES = 16;

/** @type {(line: Line) => number} */
const findingAt = (line) => findings.findIndex((finding) => finding.line === line);

/** @type {(it: TimedLine) => number} */
const heat = (it) => it.gpu + it.idle;

/**
 * The lines of each function in their order. Functions with a finding come first, and then the hottest.
 * @type {(scope: any, wanted: ?Line) => TimedLine[][]}
 */
function functionsOf(scope, wanted) {
  const times = new Map(scope.lines.map(([id, own]) => [lines[id], own]));
  for (const line of [wanted, ...findings.map((it) => it.line)]) {
    if (line && !times.has(line)) times.set(line, [0, 0, 0, 0]);
  }
  const functions = new Map();
  for (const [line, [gpu, idle, gpuWithOwn, idleWithOwn]] of times) {
    const key = `${line.file} ${line.name}`;
    const timed = { line, gpu, idle, gpuBeneath: gpuWithOwn - gpu, idleBeneath: idleWithOwn - idle };
    functions.has(key) ? functions.get(key).push(timed) : functions.set(key, [timed]);
  }
  const ranked = [...functions.values()].map((own) => {
    const first = findings.findIndex((finding) => own.some((it) => it.line === finding.line));
    own.sort((a, b) => a.line.number - b.line.number);
    return { own, first: first < 0 ? findings.length : first, heat: sum(own, heat) };
  });
  return ranked.sort((a, b) => a.first - b.first || b.heat - a.heat).map((it) => it.own);
}

/** @type {(finding: import("./data.js").Finding, ownNs: number) => string} */
function stakeWords({ kind, atStakeNs }, ownNs) {
  if (kind === "hang" || atStakeNs < 1.2 * ownNs) return "";
  return `Its ${duration(atStakeNs)} at stake are more than this line's own time. A finding also counts other lines, such as those at which the GPU idles because of this one.`;
}

/** @type {(props: { timed: TimedLine, most: number, scope: string, isOpen: boolean, onClick: () => void }) => any} */
function SourceRow({ timed: { line, gpu, idle, gpuBeneath, idleBeneath }, most, scope, isOpen, onClick }) {
  const { hasIdleTime } = data.source;
  const beneath = [
    gpuBeneath > 0 && `${duration(gpuBeneath)} GPU`,
    hasIdleTime && idleBeneath > 0 && `${duration(idleBeneath)} idle`,
  ];
  const finding = findingAt(line);
  const times = `GPU time ${duration(gpu)}${hasIdleTime ? `, idle ${duration(idle)}` : ""}`;
  return html`
    <button class="line" data-item data-line=${line.id} aria-expanded=${isOpen} aria-description=${times} onClick=${onClick}>
      <${TimeBar} ns=${gpu} most=${most} kind="compute" />
      ${hasIdleTime ? html`<${TimeBar} ns=${idle} most=${most} kind="waiting" />` : html`<span />`}
      <span class="number">${line.number}</span>
      <span class="code">
        <code>${text(line.source)}</code>
        ${line.source == null && html`<i>no text in the trace</i>`}
        ${finding >= 0 && html`<b class="flag">Finding ${finding + 1}</b>`}
        ${beneath.some(Boolean) && html`<i>in the lines that it calls: ${beneath.filter(Boolean).join(", ")}</i>`}
      </span>
    </button>
    ${
      isOpen &&
      html`<div class="opened">
      ${finding >= 0 && html`<p><b>${findings[finding].headline}.</b> ${stakeWords(findings[finding], gpu + idle)}</p>`}
      <${WholeName} id=${line.file ?? line.name} suffix=${line.number == null ? "" : `:${line.number}`} />
      <${KernelsOfLine} line=${line} scope=${scope} />
      ${
        gpu + idle + gpuBeneath + idleBeneath > 0 &&
        html`<p class="links"><${Link} to="flame" request=${{ line, scope }}>Show it in the flame graph<//></p>`
      }
    </div>`
    }`;
}

/** @type {(props: { own: TimedLine[], most: number, scope: string, opened: ?Line, onOpen: (line: ?Line) => void }) => any} */
function SourceFunction({ own, most, scope, opened, onOpen }) {
  const [showsAll, setShowsAll] = useState(false);
  const hottest = new Set([...own].sort((a, b) => heat(b) - heat(a)).slice(0, FIRST_LINES));
  const shown = own.filter(
    (it) => showsAll || hottest.has(it) || it.line === opened || findingAt(it.line) >= 0,
  );
  const row = (
    /** @type {TimedLine} */ timed,
    /** @type {number} */ at,
  ) => html`<${Fragment} key=${timed.line.id}>
    ${at > 0 && timed.line.number > shown[at - 1].line.number + 1 && html`<hr />`}
    <${SourceRow} timed=${timed} most=${most} scope=${scope} isOpen=${timed.line === opened}
      onClick=${() => onOpen(timed.line === opened ? null : timed.line)} />
  <//>`;
  const { name, file } = own[0].line;
  return html`<${ArrowList} class="function">
    <h3><code>${text(name)}</code> <span>${label(file)}</span></h3>
    ${shown.map(row)}
    ${
      own.length > FIRST_LINES &&
      html`<button class="more" onClick=${() => setShowsAll(!showsAll)}>
      ${showsAll ? "Show only the hottest" : `Show all ${number(own.length)} lines`}
    </button>`
    }
  <//>`;
}

/** @type {(props: { id: string }) => any} */
export function Source({ id }) {
  const { scopes, hasIdleTime } = data[id];
  const [scope, setScope] = useState(scopes[0]);
  const [typed, setTyped] = useState("");
  const [wanted, setWanted] = useState(null);
  const [opened, setOpened] = useState(null);
  const [count, setCount] = useState(FIRST_FUNCTIONS);
  const all = useMemo(() => functionsOf(scope, wanted), [scope, wanted]);
  const scopeNamed = (/** @type {string} */ name) => scopes.find((it) => it.name === name);
  const root = useRef(null);
  const focusLater = useFocusLater(root);
  useRequests(id, (request) => {
    const line = request.line ?? request.finding.line;
    const has = (it) => it.lines.some(([own]) => own === line.id);
    setScope(
      request.finding ? scopes[0] : ([scopeNamed(request.scope) ?? scope, ...scopes].find(has) ?? scope),
    );
    setTyped("");
    setWanted(line);
    setOpened(line);
    focusLater(`[data-line="${line.id}"]`);
  });

  const matches = matcher(typed);
  const isMatch = ({ line }) =>
    !matches || matches([place(line), text(line.file), text(line.name), text(line.source)].join("\n"));
  const found = all.map((own) => own.filter(isMatch)).filter((own) => own.length > 0);
  const shown = found.filter((own, at) => at < count || own.some((it) => it.line === wanted));
  const longest = (/** @type {TimedLine} */ it) => Math.max(it.gpu, hasIdleTime ? it.idle : 0);
  const most = all.length && longest(greatest(all.flat(), longest));
  const [gpu, idle] = scope.unplaced ?? [];
  const unplaced = [
    gpu > 0 && `${duration(gpu)} of GPU time`,
    hasIdleTime && idle > 0 && `${duration(idle)} of idle time`,
  ].filter(Boolean);
  return html`<div ref=${root}>
    <p class="about">
      The GPU time of the work that each line launched${hasIdleTime && ", and the time that a GPU idled because the host was at it"}.
      ${" "}The trace has only the lines that it saw running.
      ${unplaced.length > 0 && ` No line has the other ${unplaced.join(" and ")}.`}
      ${scope.leftOut > 0 && ` The page has no room for the lightest ${counted(scope.leftOut, "line")}.`}
    </p>
    <div class="tools">
      <${Search} name="Find a line" value=${typed} onChange=${setTyped} />
      ${scopes.length > 1 && html`<${ScopeChoice} value=${scope.name} onChange=${(name) => setScope(scopeNamed(name))} />`}
      <output>${(matches ? `${number(found.flat().length)} of ` : "") + counted(all.flat().length, "line")}</output>
    </div>
    <div class="listing">
      <div class="line headings"><span>GPU time</span><span>${hasIdleTime && "GPU idle"}</span><span>line</span></div>
      ${shown.map(
        (
          own,
        ) => html`<${SourceFunction} key=${`${own[0].line.file} ${own[0].line.name}`} own=${own} most=${most} scope=${scope.name}
        opened=${opened} onOpen=${setOpened} />`,
      )}
      ${
        found.length > FIRST_FUNCTIONS &&
        html`<button class="more"
        onClick=${() => setCount(count < found.length ? count + MORE_FUNCTIONS : FIRST_FUNCTIONS)}>
        ${count < found.length ? `Show more functions (${number(found.length - count)} left)` : "Show fewer functions"}
      </button>`
      }
    </div>
  </div>`;
}
