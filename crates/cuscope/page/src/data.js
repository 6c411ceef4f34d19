// Unpacks the page's data. Its parts refer to texts, lines, frames and stacks by number.

import { printable } from "./units.js";

/**
 * A line of the user's code. `file`, `name` (its function's) and `source` are indices of texts.
 * @typedef {{ id: number, file: ?number, number: ?number, name: ?number, source: ?number }} Line
 *
 * A level of a stack or of a flame graph. `file` is set for a library's frame.
 * @typedef {{ id: number, kind: string, name: number, line: ?Line, file: ?number }} Frame
 */

/** @type {() => Promise<Record<string, any>>} */
async function unpack() {
  const packed = atob(document.getElementById("data").textContent);
  const bytes = new Uint8Array(packed.length);
  for (let at = 0; at < bytes.length; at++) bytes[at] = packed.charCodeAt(at);
  return new Response(new Response(bytes).body.pipeThrough(new DecompressionStream("gzip"))).json();
}

export const data = await unpack();
const dictionary = data.dictionary;

/**
 * A text exactly as the trace has it.
 * @type {(id: number) => string}
 */
export const rawText = (id) => dictionary.texts[id];

/** @type {(id: ?number) => string} */
export const text = (id) => (id == null ? "" : printable(rawText(id)));

/**
 * The short form of a kernel's name or of a path, and any other text whole.
 * @type {(id: ?number) => string}
 */
export const label = (id) => (id == null ? "" : printable(dictionary.labels[id] ?? rawText(id)));

/** @type {Line[]} */
export const lines = dictionary.lines.map(([file, number, name, source], id) => {
  return { id, file, number, name, source };
});

/** @type {Frame[]} */
export const frames = dictionary.frames.map(([kind, name, line, file], id) => {
  return { id, kind, name, line: lines[line] ?? null, file };
});

/**
 * Such as `train.py:51`.
 * @type {(line: { file: ?number, number: ?number, name?: ?number }) => string}
 */
export function place({ file, number, name }) {
  return file == null ? text(name) : label(file) + (number == null ? "" : `:${number}`);
}

/** @type {(frame: Frame) => string} */
export function frameLabel({ kind, name, line }) {
  if (kind === "work") return label(name);
  const own = text(name) || "(no name)";
  return line?.file == null ? own : `${place(line)} ${own}`;
}

/**
 * The text that a search matches a frame against.
 * @type {(frame: Frame) => string}
 */
export function frameWords(frame) {
  return [frameLabel(frame), text(frame.name), text(frame.file), text(frame.line?.source)].join("\n");
}

/**
 * The frames of a stack, the outermost first.
 * @type {(id: ?number) => Frame[]}
 */
export function stackFrames(id) {
  const stack = [];
  for (; id != null; id = dictionary.stacks[id][0]) stack.push(frames[dictionary.stacks[id][1]]);
  return stack.reverse();
}

/**
 * The kinds of frame that each choice leaves out of a stack.
 * @type {Record<string, string[]>}
 */
export const HIDDEN_FRAMES = {
  "Own code": ["library", "wrapper"],
  Libraries: ["wrapper"],
  "Every frame": [],
};

/** The labels of the time ranges that the reader can choose between. */
export const SCOPES = { steady: "Steady state", whole: "With start-up" };

/**
 * What a finding's links lead to. `evidence` is an `Evidence` of `cupti_analysis::detail`.
 * @typedef {{ kind: string, headline: string, atStakeNs: number, evidence: any, line: ?Line, call: ?number,
 *   rank: ?number, window: ?number }} Finding
 * @type {Finding[]}
 */
export const findings = (data.summary?.findings ?? []).map((it) => {
  return { ...it, headline: text(it.headline), line: lines[it.line] ?? null };
});
