// A table's cells, and its rows in the order and the selection that the reader asks for.

import { data, label, lines, place, text } from "./data.js";
import { FORMATS, matcher, shortened } from "./units.js";

/**
 * @import { Line } from "./data.js"
 * @typedef {{ key: string, title: ?string, unit: string, about: string, cells: (?number)[] }} Column
 * @typedef {{ column: Column, rising: boolean }} Order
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

  /**
   * A view's table, of the whole trace or of the `steady` state.
   * @type {(id: string, scope?: string) => TableModel | undefined}
   */
  static of(id, scope = "whole") {
    const key = scope === "whole" ? id : `${id}-${scope}`;
    if (data[key] && !this.#known.has(key)) this.#known.set(key, new TableModel(id, scope, data[key]));
    return this.#known.get(key);
  }

  /**
   * @param {string} id
   * @param {string} scope
   * @param {any} part
   */
  constructor(id, scope, part) {
    this.id = id;
    this.scope = scope;
    this.part = part;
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
    const other = this.isOfKernels ? TableModel.of("kernels", this.scope) : TableModel.of(id);
    return other ? other.breakdown(other.rowNamed(this.value(key ?? "name", row))) : this.breakdown(row);
  }

  /**
   * A filter matches whole names and paths. It ignores numbers, except ids such as a rank.
   * @type {(row: number) => string}
   */
  words(row) {
    const words = (/** @type {Column} */ column) => {
      if (column.unit === "Id") return this.display(column, row) && `[${column.title}=${column.cells[row]}]`;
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

  /**
   * `rank 3` or `rank=3` finds that rank, and not rank 13 or a row with some other 3.
   * @type {(rows: number[], typed: string) => number[]}
   */
  filtered(rows, typed) {
    const ids = this.shown.filter((it) => it.unit === "Id").map((it) => it.title);
    const exact = (all, title, number) => (ids.includes(title) ? `[${title}=${number}]` : all);
    const matches = matcher(typed.toLowerCase().replace(/(?<!\S)(\S+?)[ =](\d+)(?!\S)/g, exact));
    return matches ? rows.filter((row) => matches(this.words(row))) : rows;
  }
}

/**
 * The kernels that a line launched, the heaviest first.
 * @type {(line: Line, scope: string) => { name: number, ns: number, count: number }[]}
 */
export function kernelsOf(line, scope) {
  const table = TableModel.of("kernels", scope);
  const kernels = (table?.rows ?? []).flatMap((row) => {
    const own = table.part.breakdowns[row]?.[2].find(([id]) => id === line.id);
    return own ? [{ name: table.value("name", row), ns: own[1], count: own[2] }] : [];
  });
  return kernels.sort((a, b) => b.ns - a.ns);
}
