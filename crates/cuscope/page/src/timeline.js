// The timeline: the overview, the list of the time windows that have events, and the open window.

import { html, useLayoutEffect, useMemo, useRef, useState } from "../libraries/index.js";
import { ArrowList, Chip, Choice, Search, useFocusLater } from "./controls.js";
import { HIDDEN_FRAMES, data, lines, place, text } from "./data.js";
import { EventPanel } from "./event-panel.js";
import { barsFor } from "./evidence.js";
import { useRequests } from "./navigation.js";
import { Overview, finestOverviewNs, steadyExtent, wholeExtent } from "./overview.js";
import { AXIS_PX, fitted, moment } from "./time-axis.js";
import { counted, duration, greatest, matcher, number, shortened } from "./units.js";
import { FINEST_WINDOW_NS, WindowChart } from "./window-chart.js";
import { barWords, rowsOf } from "./window-model.js";

/**
 * A window that is open, with any finding or time that a link has asked to see in it.
 * @import { Finding } from "./data.js"
 * @import { Bar } from "./window-model.js"
 * @typedef {{ index: number, serial: number, reveals?: boolean, finding?: Finding, at?: number, ns?: number }} Opening
 */

const TITLES = { step: "A typical step, ", gap: "A gap of ", collective: "A collective, " };

/**
 * A window's heading in the list, its name, and a remark.
 * @type {(window: any) => [string, string, string]}
 */
function describeWindow({ purpose, isSteady, at, ns }) {
  const ofRank = (rank) => (rank == null ? "" : `, rank ${rank}`);
  switch (purpose.type) {
    case "step": {
      const kind = purpose.kind == null ? "" : `: ${shortened(text(purpose.kind), 60)}`;
      const remark = `step ${purpose.step}${ofRank(purpose.rank)}${isSteady ? "" : ", not steady"}`;
      return ["Typical steps", duration(purpose.ns) + kind, remark];
    }
    case "gap": {
      const { gap } = purpose;
      const name = duration(gap.ns) + (gap.line == null ? "" : `, ${place(lines[gap.line])}`);
      const heading = isSteady ? "Longest gaps" : "Longest gaps that findings leave out";
      return [heading, name, `at ${moment(gap.at, Math.min(gap.ns, gap.at / 100 + 1))}${ofRank(gap.rank)}`];
    }
    case "collective":
      return [
        "Latest arrival",
        `${duration(purpose.ns)} late${ofRank(purpose.rank)}`,
        shortened(text(purpose.name), 60),
      ];
    case "end":
      return ["Where it stopped", "The end of the trace", `the last ${duration(ns)}`];
    default:
      return ["No steps were found", `${duration(ns)} of the work`, `from ${moment(at, ns / 100)}`];
  }
}

/** @type {(window: any) => string[]} */
function caveatsOf({
  purpose,
  lanes,
  gpuResolutionNs,
  hostResolutionNs,
  gapResolutionNs,
  otherRanks,
  lacksLanes,
}) {
  const caveats = [
    purpose.type === "end" &&
      "Work that never finished may have no record, so a GPU with no bars need not be idle.",
    otherRanks > 0 && `It leaves out ${counted(otherRanks, "other rank")}.`,
    lacksLanes && "It has only the busiest streams and threads.",
    gpuResolutionNs > 0 && `Short GPU work is merged into blocks of up to ${duration(gpuResolutionNs)}.`,
    hostResolutionNs > 0 && `The host's events under ${duration(hostResolutionNs)} are left out.`,
    gapResolutionNs > 0 && `Gaps of ${duration(gapResolutionNs)} or less may have no bar.`,
    lanes.some((lane) => lane.place === "stacks") && "Stacks are sampled, so their edges are not exact.",
  ];
  return caveats.filter(Boolean);
}

/**
 * How well a bar shows a finding: the latest bar is best for a hang, and the longest for anything else.
 * An event ranks above stack samples, whose durations are only approximate.
 * @type {(bar: Bar, finding: Finding) => number}
 */
function worthOf({ kind, at, ns, path }, finding) {
  if (finding.kind === "hang")
    return kind === "unfinished" ? Number.MAX_SAFE_INTEGER - at : at + ns + (path?.length ?? 0);
  return path || ["range", "operator"].includes(kind) ? -1 / ns : ns;
}

/** @type {(props: { opening: Opening }) => any} */
function OpenWindow({ opening: { index, finding, at, ns } }) {
  const window = data.timeline.windows[index];
  /** @type {[number, number]} */
  const extent = [window.at, window.at + window.ns];
  const [frameChoice, setFrameChoice] = useState("Own code");
  const rows = useMemo(() => rowsOf(window, frameChoice, AXIS_PX), [frameChoice]);
  const bars = useMemo(() => rows.flatMap((row) => row.bars), [rows]);
  const [typed, setTyped] = useState("");
  const [narrowing, setNarrowing] = useState(() => finding && barsFor(bars, finding));
  const marked = useMemo(() => {
    const matches = matcher(typed);
    const isMarked = (/** @type {Bar} */ bar) =>
      (!narrowing || narrowing.keeps(bar)) && (!matches || matches(barWords(bar)));
    return matches || narrowing ? new Set(bars.filter(isMarked)) : null;
  }, [bars, typed, narrowing]);
  const [chosen, setChosen] = useState(() => {
    const gap = at == null ? window.purpose.gap : { at, ns };
    const own = bars.find((bar) => bar.gap && bar.at === gap?.at && bar.ns === gap.ns);
    return own ?? greatest(marked ?? [], (bar) => worthOf(bar, finding));
  });
  const [view, setView] = useState(
    at == null ? extent : fitted([at - ns, at + 2 * ns], extent, FINEST_WINDOW_NS),
  );
  const [, name, remark] = describeWindow(window);
  const hasStacks = window.lanes.some((lane) => lane.place === "stacks");
  return html`<div class="chart window">
    <div class="tools">
      <h3>${TITLES[window.purpose.type] ?? ""}${name} <span>${remark}</span></h3>
      ${hasStacks && html`<${Choice} name="Frames" options=${Object.keys(HIDDEN_FRAMES)} value=${frameChoice} onChange=${setFrameChoice} />`}
    </div>
    <p class="scope">${caveatsOf(window).join(" ")}</p>
    <${WindowChart} rows=${rows} extent=${extent} view=${view} onView=${setView} chosen=${chosen} onChoose=${setChosen} marked=${marked}>
      <${Search} name="Find events" value=${typed} onChange=${setTyped} />
      ${narrowing && html`<${Chip} onRemove=${() => setNarrowing(null)}>${narrowing.words}<//>`}
      ${marked && html`<output class="found">${counted(marked.size, "event")}</output>`}
    <//>
    <div class="panel" aria-live="polite">${chosen && html`<${EventPanel} bar=${chosen} window=${window} />`}</div>
  </div>`;
}

/** @type {(props: { id: string }) => any} */
export function Timeline({ id }) {
  const { windows, hasIdleTime } = data[id];
  const { labels, all } = data.overview;
  const [view, setView] = useState(() => {
    const [from, to] = steadyExtent();
    // A job that hung may have waited far longer than it worked.
    const end = windows[0]?.purpose.type === "end" ? Math.min(wholeExtent()[1], 2 * to - from) : to;
    return fitted([from, end], wholeExtent(), finestOverviewNs());
  });
  const [opening, setOpening] = useState(
    /** @type {?Opening} */ (windows.length ? { index: 0, serial: 0 } : null),
  );
  const serial = useRef(0);
  const root = useRef(null);
  const focusLater = useFocusLater(root);
  const showAround = (/** @type {number} */ at, /** @type {number} */ ns) =>
    setView(fitted([at - ns, at + 2 * ns], wholeExtent(), finestOverviewNs()));
  useLayoutEffect(() => {
    if (opening?.reveals) root.current.querySelector(".window").scrollIntoView({ block: "nearest" });
  }, [opening]);
  const open = (/** @type {number} */ index, wishes = {}) => {
    const { at, ns } = windows[index];
    setOpening({ index, serial: ++serial.current, ...wishes });
    if (at + ns < view[0] || at > view[1]) showAround(at, Math.max(ns, (view[1] - view[0]) / 3));
  };
  useRequests(id, ({ finding, at, ns, rank }) => {
    const holds = (it) =>
      at >= it.at &&
      at + ns <= it.at + it.ns &&
      (rank == null || it.lanes.some((lane) => lane.rank === rank));
    const index = finding ? finding.window : windows.findIndex(holds);
    if (windows[index]) {
      open(index, { finding, at, ns, reveals: true });
    } else if (!finding) {
      setOpening(null);
      showAround(at, ns);
    }
    focusLater(windows[index] ? ".window canvas" : ".overview canvas");
  });

  const entry = (/** @type {any} */ window, /** @type {number} */ index) => {
    const [heading, name, remark] = describeWindow(window);
    return html`
      ${(index === 0 || heading !== describeWindow(windows[index - 1])[0]) && html`<h4>${heading}</h4>`}
      <button data-item aria-current=${index === opening?.index} onClick=${() => open(index, { reveals: true })}>${name} <span>${remark}</span></button>`;
  };
  const which = all > labels.length ? `the first ${labels.length} of ${number(all)} GPUs` : "each GPU";
  return html`<div ref=${root}>
    <p class="about">
      ${hasIdleTime ? `What ran on ${which}.` : `Only the selected work of ${which}: the space between is not idle time.`}
      ${windows.length ? " The marked stretches have their single events, and are listed below." : " The page has no single events, which take a second read of the trace."}
    </p>
    <${Overview} view=${view} onView=${setView} current=${opening?.index} onOpen=${open} />
    ${
      windows.length > 0 &&
      html`<div class="windows">
      <${ArrowList} class="places" role="group" aria-label="Stretches with their events">${windows.map(entry)}<//>
      ${
        opening
          ? html`<${OpenWindow} key=${opening.serial} opening=${opening} />`
          : html`<p class="note">The page has no single events for the time that is shown above. Choose a stretch from the list.</p>`
      }
    </div>`
    }
  </div>`;
}
