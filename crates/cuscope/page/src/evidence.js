// Which rows of a table, and which bars of the timeline, a link asks to see.

import { place, rawText, stackFrames, text } from "./data.js";
import { TableModel } from "./table-model.js";
import { duration } from "./units.js";

/**
 * @import { Finding, Line } from "./data.js"
 * @import { Column } from "./table-model.js"
 * @import { Bar } from "./window-model.js"
 */

/**
 * A filter on rows or bars, with its description. A table also shows `columns` while it is filtered.
 * @template T
 * @typedef {{ words: string, keeps: (item: T) => boolean, columns?: Column[] }} Narrowing
 */

/**
 * Combines the `criteria`, skipping any that would filter out all of the `items`.
 * @type {<T>(items: T[], criteria: (Narrowing<T> | false | null | undefined)[]) => ?Narrowing<T>}
 */
function combined(items, criteria) {
  const used = [];
  for (const criterion of criteria) {
    if (!criterion) continue;
    const left = items.filter(criterion.keeps);
    if (left.length === 0) continue;
    used.push(criterion);
    items = left;
  }
  if (used.length === 0) return null;
  const words = used.map((it) => it.words).join(", ");
  return {
    words: words[0].toUpperCase() + words.slice(1),
    keeps: (item) => used.every((it) => it.keeps(item)),
    columns: used.flatMap((it) => it.columns ?? []),
  };
}

/** @type {(evidence: any) => string} */
function gapWords({ fromNs, toNs, causes }) {
  if (fromNs === 0) return `gaps under ${duration(toNs)}`;
  return `gaps from ${duration(fromNs)} ${causes.includes("host") ? "with nothing launched" : "with work queued"}`;
}

/** @type {(evidence: any, cause: string, ns: number) => boolean} */
const isSuchGap = ({ fromNs, toNs, causes }, cause, ns) =>
  ns >= fromNs && ns < toNs && causes.includes(cause);

/** @type {(evidence: any) => string} */
const kernelWords = ({ classes }) => `${classes.join(" or ")} kernels`;

/**
 * A kernel's row sums all the lines that launch it, so this line's part gets columns of its own.
 * @type {(table: TableModel, line: Line) => Narrowing<number>}
 */
function rowsAt(table, line) {
  const words = `at ${place(line)}`;
  if (table.rows.some((row) => table.line(row))) return { words, keeps: (row) => table.line(row) === line };
  const parts = table.rows.map((row) => table.origin(row)?.lines.find((it) => it.line === line));
  const column = (key, title, unit) => {
    const about = "This line's part of the row. The other columns are of all its lines.";
    return { key: `own_${key}`, title, unit, about, cells: parts.map((part) => part?.[key] ?? null) };
  };
  const columns = [column("ns", "time at line", "Nanoseconds"), column("count", "count at line", "Count")];
  return { words, keeps: (row) => !!parts[row], columns };
}

/** @type {(table: TableModel, request: { finding?: Finding, line?: Line, rank?: number }) => ?Narrowing<number>} */
export function rowsFor(table, { finding, line = finding?.line, rank }) {
  const [evidence, word] = [finding?.evidence, (key, row) => rawText(table.value(key, row))];
  const criteria = {
    // The table of idle time has only the longest and the mean of each row's gaps.
    gaps: () => ({
      words: gapWords(evidence),
      keeps: (row) => {
        const ns =
          table.value(evidence.fromNs ? "max_ns" : "mean_ns", row) ?? table.value("duration_ns", row);
        return isSuchGap(evidence, word("cause", row), ns);
      },
    }),
    kernels: () => ({
      words: kernelWords(evidence),
      keeps: (row) => evidence.classes.includes(word("class", row)),
    }),
    underfilling: () => ({ words: "with unused time", keeps: (row) => table.value("unused_ns", row) > 0 }),
    calls: () => ({ words: "counted in the finding", keeps: (row) => word("finding", row) === finding.kind }),
  };
  const ofKind = criteria[evidence?.type]?.();
  const atLine = line && evidence?.type !== "rank" && rowsAt(table, line);
  const ofRank = rank != null && { words: `rank ${rank}`, keeps: (row) => table.value("rank", row) === rank };
  // An unfused attention has matmuls too, so a line says more than a class.
  const isLineEnough = finding?.kind === "unfused" && atLine && table.rows.some(atLine.keeps);
  return combined(table.rows, [!isLineEnough && ofKind, atLine, ofRank]);
}

/** @type {(bar: Bar, line: Line) => boolean} */
function isAtLine({ gap, path, stack }, line) {
  return gap ? gap.line === line.id : (path ?? stackFrames(stack)).some((frame) => frame.line === line);
}

/** @type {(bars: Bar[], finding: Finding) => ?Narrowing<Bar>} */
export function barsFor(bars, { kind, evidence, line, call, rank }) {
  const atLine = line && { words: `at ${place(line)}`, keeps: (bar) => isAtLine(bar, line) };
  const valueOf = (id, key, { name }) => TableModel.of(id)?.value(key, TableModel.of(id).rowNamed(name));
  const isOfClass = (bar) => evidence.classes.includes(rawText(valueOf("kernels", "class", bar)));
  const criteria = {
    gaps: () => ({
      words: gapWords(evidence),
      keeps: ({ gap }) => !!gap && isSuchGap(evidence, gap.cause, gap.ns),
    }),
    kernels: () => ({ words: kernelWords(evidence), keeps: isOfClass }),
    underfilling: () => ({
      words: "kernels with unused time",
      keeps: (bar) => valueOf("occupancy", "unused_ns", bar) > 0,
    }),
    copies: () => ({ words: "copies", keeps: (bar) => bar.kind === "transfer" }),
    calls: () => call != null && { words: text(call), keeps: (bar) => bar.name === call },
    rank: () => rank != null && { words: `rank ${rank}`, keeps: (bar) => bar.rank === rank },
  };
  const ofKind = criteria[evidence.type]();
  // For a finding with a line, show all that the line does: its calls, its work and the gaps after them.
  if (atLine && evidence.type !== "rank") return combined(bars, [atLine]) ?? combined(bars, [ofKind]);
  const unfinished = kind === "hang" &&
    !line && { words: "unfinished work", keeps: (bar) => bar.kind === "unfinished" };
  return combined(bars, [unfinished, ofKind, atLine]);
}
