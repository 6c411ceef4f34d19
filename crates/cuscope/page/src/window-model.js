// A window's events as rows of bars: each GPU's streams and gaps, and each thread's ranges, stacks and calls.

import {
  HIDDEN_FRAMES,
  frameLabel,
  frameWords,
  label,
  lines,
  place,
  rawText,
  stackFrames,
  text,
} from "./data.js";
import { counted, duration, greatest } from "./units.js";

/**
 * @import { Frame, Line } from "./data.js"
 *
 * An event, a gap, or one level of some samples' stacks.
 * @typedef {{ kind: string, at: number, ns: number, where?: string, rank?: ?number, name?: number, count?: number, size?: ?number,
 *   delay?: ?number, stack?: ?number, path?: Frame[], gap?: any }} Bar
 * @typedef {{ y: number, heading?: string, bars: Bar[] }} BarRow
 */

export const ROW_PX = 18;
const MAX_DEPTH = 64;

/** @type {WeakMap<object, Bar[]>} */
const decoded = new WeakMap();

/** @type {(lane: any) => Bar[]} */
export function eventsOf(lane) {
  if (!decoded.has(lane)) {
    let at = 0;
    const event = (kind, index) => {
      const [name, ns, count] = [lane.names[index], lane.lengths[index], lane.counts[index]];
      const [size, delay, stack] = [lane.sizes[index], lane.delays[index], lane.stacks[index]];
      return { kind, at: (at += lane.starts[index]), ns, name, count, size, delay, stack };
    };
    decoded.set(lane, lane.kinds.map(event));
  }
  return decoded.get(lane);
}

/**
 * Puts each bar in the first row that is free, so that nested ones lie beneath each other.
 * @type {(bars: Bar[]) => Bar[][]}
 */
function packed(bars) {
  const rows = [];
  for (const bar of bars) {
    const free = rows.find((row) => row.at(-1).at + row.at(-1).ns <= bar.at) ?? rows[MAX_DEPTH - 1];
    free ? free.push(bar) : rows.push([bar]);
  }
  return rows;
}

/**
 * A row for each level of the stacks, in which samples that follow each other share a frame's bar.
 * The innermost frame is always there, since it says what the thread was doing.
 * @type {(samples: Bar[], frameChoice: string) => Bar[][]}
 */
function stacked(samples, frameChoice) {
  const rows = [];
  for (const { at, ns, count, stack } of samples) {
    const all = stackFrames(stack);
    const kept = all.filter(
      (frame, depth) => depth === all.length - 1 || !HIDDEN_FRAMES[frameChoice].includes(frame.kind),
    );
    const shown =
      kept.length > MAX_DEPTH ? [...kept.slice(0, MAX_DEPTH / 2), ...kept.slice(-MAX_DEPTH / 2)] : kept;
    let continues = true;
    shown.forEach((frame, depth) => {
      const last = (rows[depth] ??= []).at(-1);
      continues &&= last?.path.at(-1) === frame && at - (last.at + last.ns) < 1000;
      if (continues) Object.assign(last, { ns: at + ns - last.at, count: last.count + count });
      else
        rows[depth].push({ kind: "samples", at, ns, count, path: all.slice(0, all.lastIndexOf(frame) + 1) });
    });
  }
  return rows;
}

/** @type {(lane: any) => string} */
function laneWords({ place, device, id, name }) {
  const named = name == null ? "" : ` (${text(name)})`;
  if (place === "stream") return `device ${device}, stream ${id}${named}`;
  return `${{ ranges: "ranges", stacks: "sampled stack", calls: "CUDA calls" }[place]} of thread ${id}${named}`;
}

/**
 * The streams of all processes come first, so that ranks can be compared, and then their hosts.
 * @type {(window: any, frameChoice: string, top: number) => BarRow[]}
 */
export function rowsOf({ lanes, gaps }, frameChoice, top) {
  const rows = [];
  const isShared = new Set(lanes.map((lane) => lane.process)).size > 1 || lanes[0]?.rank != null;
  const add = (
    /** @type {any} */ lane,
    /** @type {string} */ words,
    /** @type {Bar[][]} */ levels,
    isHeaded = true,
  ) => {
    const where = isShared && rawText(lane.process) ? `${text(lane.process)}, ${words}` : words;
    if (isHeaded) rows.push({ heading: where, bars: [] });
    for (const bars of levels)
      rows.push({ bars: bars.map((bar) => Object.assign(bar, { where, rank: lane.rank })) });
  };
  const streams = lanes.filter((lane) => lane.place === "stream");
  const isSameGpu = (a, b) => a.rank === b.rank && a.device === b.device;
  streams.forEach((lane, at) => {
    add(lane, laneWords(lane), packed(eventsOf(lane)));
    if (streams.slice(at + 1).some((later) => isSameGpu(later, lane))) return;
    const own = gaps.filter((gap) => isSameGpu(gap, lane)).sort((a, b) => a.at - b.at);
    add(
      lane,
      `device ${lane.device}`,
      packed(own.map((gap) => ({ kind: "gap", at: gap.at, ns: gap.ns, gap }))),
      false,
    );
  });
  for (const lane of lanes.filter((lane) => lane.place !== "stream")) {
    add(
      lane,
      laneWords(lane),
      lane.place === "stacks" ? stacked(eventsOf(lane), frameChoice) : packed(eventsOf(lane)),
    );
  }
  return rows.map((row, at) => ({ ...row, y: top + at * ROW_PX }));
}

/** @type {(bar: Bar) => string} */
export function barLabel({ kind, name, count, path, gap, ns }) {
  if (path) return frameLabel(path.at(-1));
  if (kind === "merged") return `${label(name)}, and ${counted(count - 1, "shorter piece")} of work`;
  if (kind === "unfinished")
    return `never finished: ${label(name)}${count > 1 ? `, and ${count - 1} more behind it` : ""}`;
  if (!gap) return label(name);
  const line = lines[gap.line];
  return `${gap.cause === "not_traced" ? "not traced for" : "idle"} ${duration(ns)}${line ? `, ${place(line)}` : ""}`;
}

/** @type {(bar: Bar) => string} */
export const barWords = (bar) =>
  bar.path ? frameWords(bar.path.at(-1)) : `${barLabel(bar)}\n${text(bar.name)}`;

/** @type {(bars: Bar[], ns: number) => Bar | undefined} */
export function nearestBar(bars, ns) {
  return greatest(bars, (bar) => -Math.max(bar.at - ns, ns - bar.at - bar.ns, 0));
}

/**
 * What the threads of a gap's rank did during the gap, largest first: the stack samples, by
 * the user's line and the innermost function, and the time in ranges and in calls, by name.
 * @type {(window: any, gap: any) => { samples: { line: ?Line, inside: ?Frame, amount: number }[],
 *   ranges: { name: number, amount: number }[], calls: { name: number, amount: number }[] }}
 */
export function hostDuring({ lanes }, gap) {
  const found = { stacks: new Map(), ranges: new Map(), calls: new Map() };
  const add = (map, key, entry, amount) =>
    amount > 0 && map.set(key, { ...entry, amount: amount + (map.get(key)?.amount ?? 0) });
  for (const lane of lanes.filter((it) => it.rank === gap.rank && it.place !== "stream")) {
    const countedUntil = new Map();
    for (const { at, ns, count, name, stack } of eventsOf(lane)) {
      if (lane.place === "stacks") {
        // A sample is taken at the end of the time that it stands for.
        const takenBy = (time) => Math.floor((count * Math.max(0, Math.min(ns, time - at))) / ns);
        const frames = stackFrames(stack);
        const [line, last] = [frames.findLast((it) => it.line)?.line, frames.at(-1)];
        const inside = last?.line ? null : last;
        add(
          found.stacks,
          `${line?.id} ${inside?.id}`,
          { line, inside },
          takenBy(gap.at + gap.ns) - takenBy(gap.at),
        );
      } else {
        // A range within another of its name counts once.
        const [from, to] = [
          Math.max(at, countedUntil.get(name) ?? gap.at),
          Math.min(at + ns, gap.at + gap.ns),
        ];
        add(found[lane.place], name, { name }, to - from);
        countedUntil.set(name, Math.max(to, countedUntil.get(name) ?? gap.at));
      }
    }
  }
  const ranked = (map) => [...map.values()].sort((a, b) => b.amount - a.amount);
  return { samples: ranked(found.stacks), ranges: ranked(found.ranges), calls: ranked(found.calls) };
}
