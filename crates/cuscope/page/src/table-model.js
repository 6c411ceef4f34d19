// A table's cells, and its rows in the order and the selection that the reader asks for.

import { data, label, lines, place, text } from "./data.js";
import { FORMATS, matcher, shortened } from "./units.js";

/**
 * @import { Finding, Line } from "./data.js"
 * @typedef {{ key: string, title: ?string, unit: string, about: string, cells: (?number)[] }} Column
 * @typedef {{ column: Column, rising: boolean }} Order
 * @typedef {{ words: string, keeps: (row: number) => boolean }} Narrowing
 * @typedef {{ edges: number[], counts: number[], lines: { line: Line, ns: number, count: number }[], all: number }} Breakdown
 */

const CELL_CHARS = 160;
/** The tables whose rows are named by kernels. */
const OF_KERNELS = ["kernels", "delays", "occupancy", "efficiency", "counters", "stalls"];

/** @type {(column: Column) => boolean} */
export const isNumeric = (column) => column.unit in FORMATS;

export class TableModel {
  /** @type {Map<string, TableModel>} */
  static #known = new Map();
  /** @type {string[]} */
  #words = [];
  /** @type {Map<number, number>} */
  #byName;

  /** @type {(id: string) => TableModel | undefined} */
  static of(id) {
    if (data[id] && !this.#known.has(id)) this.#known.set(id, new TableModel(id));
    return this.#known.get(id);
  }

  /** @param {string} id */
  constructor(id) {
    this.id = id;
    this.part = data[id];
    /** @type {Column[]} */
    this.columns = this.part.columns;
    this.shown = this.columns.filter((column) => column.title != null);
    /** @type {number[]} */
    this.rows = this.part.lines.map((_, row) => row);
    this.isOfKernels = OF_KERNELS.includes(id);
  }

  /** @type {(key: string, row: number) => ?number} */
  value(key, row) {
    return this.columns.find((column) => column.key === key)?.cells[row] ?? null;
  }

  /** @type {(row: number) => Line | undefined} */
  line(row) {
    return lines[this.part.lines[row]];
  }

  /** @type {(column: Column, row: number) => string} */
  display(column, row) {
    const cell = column.cells[row];
    if (cell == null) return column.key === "file" && this.id === "lines" ? "(no line)" : "";
    if (isNumeric(column)) return FORMATS[column.unit](cell);
    if (column.unit === "Symbol") return label(cell);
    if (column.unit !== "Path") return shortened(text(cell), CELL_CHARS);
    return place({ file: cell, number: column.key === "file" ? this.value("line", row) : null });
  }

  /** @type {(name: ?number) => number | undefined} */
  rowNamed(name) {
    this.#byName ??= new Map(this.rows.map((row) => [this.value("name", row), row]));
    return this.#byName.get(name);
  }

  /** @type {(row: number | undefined) => Breakdown | undefined} */
  breakdown(row) {
    if (!this.part.breakdowns[row]) return undefined;
    const [edges, counts, times, all] = this.part.breakdowns[row];
    return {
      edges,
      counts,
      all,
      lines: times.map(([line, ns, count]) => ({ line: lines[line], ns, count })),
    };
  }

  /**
   * The breakdown with a row's lines, which another table may have under the same name.
   * @type {(row: number) => Breakdown | undefined}
   */
  origin(row) {
    const [id, key] = { shapes: ["operators"], blocked: ["calls", "call"] }[this.id] ?? [];
    const other = TableModel.of(this.isOfKernels ? "kernels" : id);
    return other ? other.breakdown(other.rowNamed(this.value(key ?? "name", row))) : this.breakdown(row);
  }

  /** @type {(row: number, line: Line) => boolean} */
  isFrom(row, line) {
    return this.line(row)
      ? this.line(row) === line
      : !!this.origin(row)?.lines.some((it) => it.line === line);
  }

  /**
   * The rows that a finding is about, if the table can tell them from the others.
   * @type {(finding: Finding) => Narrowing | undefined}
   */
  narrowingFor({ line, call, isOfRanks }) {
    const candidates = [
      line && { words: `At ${place(line)}`, keeps: (row) => this.isFrom(row, line) },
      call != null && { words: text(call), keeps: (row) => this.value("call", row) === call },
    ];
    return isOfRanks ? undefined : candidates.find((it) => it && this.rows.some(it.keeps));
  }

  /**
   * A filter sees whole names and paths, and no figures but those that name something.
   * @type {(row: number) => string}
   */
  words(row) {
    const words = (/** @type {Column} */ column) => {
      if (column.unit === "Id")
        return this.display(column, row) && `${column.title ?? column.key}=${column.cells[row]}`;
      return isNumeric(column) ? "" : `${this.display(column, row)}\n${text(column.cells[row])}`;
    };
    return (this.#words[row] ??= this.shown.map(words).join("\n"));
  }

  /**
   * Empty cells go last, whichever the direction, and equal ones keep their order.
   * @type {(order: ?Order) => number[]}
   */
  sorted(order) {
    if (!order) return this.rows;
    const { column, rising } = order;
    const keys = isNumeric(column) ? column.cells : this.rows.map((row) => this.display(column, row));
    const compare = isNumeric(column) ? (a, b) => a - b : new Intl.Collator("en", { numeric: true }).compare;
    const filled = this.rows.filter((row) => column.cells[row] != null);
    filled.sort((a, b) => compare(keys[a], keys[b]) * (rising ? 1 : -1));
    return filled.concat(this.rows.filter((row) => column.cells[row] == null));
  }

  /** @type {(rows: number[], typed: string, narrowing: ?Narrowing) => number[]} */
  filtered(rows, typed, narrowing) {
    const matches = matcher(typed);
    return rows.filter(
      (row) => (!narrowing || narrowing.keeps(row)) && (!matches || matches(this.words(row))),
    );
  }
}

/**
 * The kernels that a line launched in the whole trace, the heaviest first.
 * @type {(line: Line) => { name: number, ns: number, count: number }[]}
 */
export function kernelsOf(line) {
  const table = TableModel.of("kernels");
  const kernels = (table?.rows ?? []).flatMap((row) => {
    const own = table.part.breakdowns[row]?.[2].find(([id]) => id === line.id);
    return own ? [{ name: table.value("name", row), ns: own[1], count: own[2] }] : [];
  });
  return kernels.sort((a, b) => b.ns - a.ns);
}
