// Quantities and names as people read them. The figures read as those of the command line do.

/**
 * Rounds a tie to the even digit, as Rust does and `toFixed` does not.
 * @type {(value: number, decimals: number) => string}
 */
function fixed(value, decimals) {
  const tie = /^(.*[02468])\.?50{24}$/.exec(value.toFixed(decimals + 25));
  return tie ? tie[1] : value.toFixed(decimals);
}

/** @type {(value: number, step: number, units: string[]) => string} */
function scaled(value, step, units) {
  let unit = 0;
  for (; Math.abs(value) >= step - 0.5 && unit + 1 < units.length; unit++) value /= step;
  const decimals = unit === 0 ? 0 : Math.abs(value) < 9.995 ? 2 : Math.abs(value) < 99.95 ? 1 : 0;
  return `${fixed(value, decimals)} ${units[unit]}`;
}

/** @type {(ns: number) => string} */
export const duration = (ns) => scaled(ns, 1000, ["ns", "µs", "ms", "s"]);

/** @type {(fraction: number) => string} */
export const percent = (fraction) => `${fixed(fraction * 100, 1)}%`;

/** @type {(fraction: number) => string} */
export const change = (fraction) => (fraction > 0 ? "+" : "") + percent(fraction);

/** @type {(ns: number) => string} */
export const offset = (ns) => `${fixed(ns / 1e9, 6)}s`;

/** @type {(value: number) => string} */
export function number(value) {
  const size = Math.abs(value);
  if (size < 0.01 && size > 0) return value.toExponential(2);
  if (size < 99.95 && !Number.isInteger(value)) return fixed(value, size < 9.995 ? 2 : 1);
  return fixed(value, 0).replace(/\B(?=(\d{3})+$)/g, ",");
}

/** @type {(count: number, one: string, many?: string) => string} */
export const counted = (count, one, many = `${one}s`) => `${number(count)} ${count === 1 ? one : many}`;

/** @type {(count: number) => string} */
export const launches = (count) => counted(count, "launch", "launches");

/**
 * By the names of `cupti_analysis::Unit`. Any other unit is text.
 * @type {Record<string, (value: number) => string>}
 */
export const FORMATS = {
  Id: String,
  Count: number,
  Number: number,
  Nanoseconds: duration,
  Offset: offset,
  Fraction: percent,
  Change: change,
  Bytes: (value) => scaled(value, 1024, ["B", "KiB", "MiB", "GiB", "TiB", "PiB"]),
  BytesPerSecond: (value) => scaled(value, 1000, ["B/s", "kB/s", "MB/s", "GB/s", "TB/s"]),
  FlopsPerSecond: (value) =>
    scaled(
      value,
      1000,
      ["", "k", "M", "G", "T", "P"].map((it) => `${it}FLOP/s`),
    ),
};

/**
 * Spells out controls, and the marks that reverse the direction of text.
 * @type {(raw: string) => string}
 */
export function printable(raw) {
  const named = { "\n": "\\n", "\r": "\\r", "\t": "\\t" };
  const active = /[\p{Cc}\u061c\u200e\u200f\u2028-\u202e\u2066-\u2069]/gu;
  return raw.replace(active, (it) => named[it] ?? `\\u{${it.charCodeAt(0).toString(16)}}`);
}

/**
 * `text` in about `most` characters. The middle is cut out, as variants often differ at the end.
 * @type {(text: string, most: number) => string}
 */
export function shortened(text, most) {
  if (text.length <= most) return text;
  const [all, tail] = [[...text], Math.floor(most / 3)];
  return all.length <= most ? text : [...all.slice(0, most - tail), "…", ...all.slice(-tail)].join("");
}

/**
 * A test that a text passes if it has all the words that were `typed`, in any case and order.
 * @type {(typed: string) => ((text: string) => boolean) | null}
 */
export function matcher(typed) {
  const words = typed.toLowerCase().split(/\s+/).filter(Boolean);
  const hasAll = (/** @type {string} */ text) => words.every((word) => text.includes(word));
  return words.length ? (text) => hasAll(text.toLowerCase()) : null;
}

/** @type {<T>(items: Iterable<T>, value: (item: T) => number) => number} */
export function sum(items, value) {
  let total = 0;
  for (const item of items) total += value(item);
  return total;
}

/** @type {<T>(items: Iterable<T>, value: (item: T) => number) => T | undefined} */
export function greatest(items, value) {
  let best;
  let most = -Infinity;
  for (const item of items) if (value(item) > most) [best, most] = [item, value(item)];
  return best;
}
