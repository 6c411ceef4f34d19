// A table that its reader can sort, filter and open. It holds all its rows, and shows more on demand.

import { Fragment, html, useLayoutEffect, useMemo, useRef, useState } from "../libraries/index.js";
import { ArrowList, Chip, ScopeChoice, Search, useFocusLater } from "./controls.js";
import { label, rawText } from "./data.js";
import { rowsFor } from "./evidence.js";
import { useRequests } from "./navigation.js";
import { TableModel, isNumeric } from "./table-model.js";
import { OpenRow } from "./table-row.js";
import { counted, number } from "./units.js";

/**
 * @import { Narrowing } from "./evidence.js"
 * @import { Column } from "./table-model.js"
 */

const IS_NARROW = matchMedia("(max-width: 700px)");
const MORE_ROWS = 100;
/** These tables open on the steady state, because the start-up would fill their first rows. */
const OF_IDLE_TIME = ["lines", "functions", "gaps", "idle", "blocked"];

/**
 * A comparison begins with what changed, as on the command line.
 * @type {(table: TableModel) => ?Narrowing<number>}
 */
function firstNarrowing(table) {
  if (table.value("delta_ns", 0) == null || table.rows.length <= 6) return null;
  const keeps = (/** @type {number} */ row) => rawText(table.value("verdict", row)) !== "same";
  return table.rows.every(keeps) ? null : { words: "Beyond the noise", keeps };
}

/** @type {(props: { table: TableModel, column: Column, row: number, toggle: any }) => any} */
function Cell({ table, column, row, toggle }) {
  const [shown, value] = [table.display(column, row), column.cells[row]];
  const isCode = ["Symbol", "Source"].includes(column.unit);
  const isName = isCode || column.unit === "Path" || column.key === "name" || (toggle && !isNumeric(column));
  const isBar = column.unit === "Fraction" && column.key.endsWith("share") && value != null;
  const classes = {
    text: !isNumeric(column),
    name: isName,
    symbol: isCode,
    bar: isBar,
    long: shown.length > 16,
    empty: !shown && !toggle,
  };
  const verdict = column.key === "verdict" && table.value("delta_ns", row) != null ? shown : "";
  const used = Object.keys(classes).filter((it) => classes[it]);
  return html`<td role="cell" class=${used.join(" ")} data-title=${column.title}
    data-verdict=${verdict || null} style=${isBar ? `--bar:${100 * Math.min(1, value)}%` : null}>
    ${toggle ? html`<button data-item ...${toggle}>${shown}</button>` : shown}
  </td>`;
}

/** @type {(props: { id: string }) => any} */
export function Table({ id }) {
  const [whole, steady] = [TableModel.of(id), TableModel.of(id, "steady")];
  const firstRows = IS_NARROW.matches ? 6 : 20;
  const [table, setTable] = useState((OF_IDLE_TIME.includes(id) && steady) || whole);
  const [typed, setTyped] = useState("");
  // The steady state and the whole trace have their own rows and columns, but share the reader's choices.
  const [narrow, setNarrow] = useState({ of: firstNarrowing });
  const [order, setOrder] = useState(null);
  const [openedIn, setOpenedIn] = useState(null);
  const opened = openedIn?.table === table ? openedIn.row : null;
  const narrowing = useMemo(() => narrow?.of(table), [narrow, table]);
  const columns = table.shown.toSpliced(1, 0, ...(narrowing?.columns ?? []));
  const sortedBy = columns.find((it) => it.key === order?.key) ?? narrowing?.columns?.[0];
  const rising = sortedBy?.key === order?.key && order?.rising;
  const sorted = useMemo(
    () => table.sorted(sortedBy && { column: sortedBy, rising }),
    [table, sortedBy, rising],
  );
  const rows = useMemo(
    () => table.filtered(narrowing ? sorted.filter(narrowing.keeps) : sorted, typed),
    [sorted, typed, narrowing],
  );
  const [more, setMore] = useState({ rows, count: 0 });
  const count = firstRows + (more.rows === rows ? more.count : 0);
  const showMore = () => setMore({ rows, count: count - firstRows + (IS_NARROW.matches ? 20 : MORE_ROWS) });

  const box = useRef(null);
  const focusLater = useFocusLater(box);
  useLayoutEffect(() => void (box.current.scrollTop = 0), [rows]);
  useLayoutEffect(
    () => void (steady && box.current.closest("section").querySelector(".wider")?.remove()),
    [],
  );
  useRequests(
    id,
    ({ finding, line, name, rank, scope = finding || rank != null ? "steady" : table.scope }) => {
      const wanted = TableModel.of(id, scope) ?? whole;
      const next = name == null || wanted.rowNamed(name) != null ? wanted : whole;
      const isGuilty = (/** @type {number} */ row) =>
        finding?.evidence.type === "rank" && next.value("rank", row) === finding.rank;
      const row = name == null ? next.rows.find(isGuilty) : next.rowNamed(name);
      const named = (it) => ({ words: label(name), keeps: (row) => it.value("name", row) === name });
      const request = { finding, line, rank: row >= firstRows ? finding?.rank : rank };
      setTable(next);
      setTyped("");
      setOrder(null);
      setOpenedIn({ table: next, row });
      setNarrow({ of: name == null ? (it) => rowsFor(it, request) : named });
      focusLater(row == null ? ".row [data-item]" : '.row [aria-expanded="true"]');
    },
  );

  const heading = (/** @type {Column} */ column) => {
    const isSorted = sortedBy === column;
    const beginsLow = !isNumeric(column) || ["Id", "Offset"].includes(column.unit);
    const sort = () => setOrder({ key: column.key, rising: isSorted ? !rising : beginsLow });
    return html`<th role="columnheader" class=${isNumeric(column) ? null : "text"}
      aria-sort=${isSorted ? (rising ? "ascending" : "descending") : null}>
      <button data-item title=${column.about} onClick=${sort}>${column.title}</button>
    </th>`;
  };
  const body = (/** @type {number} */ row) => {
    const toggle = {
      "aria-expanded": row === opened,
      "aria-label": table.display(table.shown[0], row) ? null : "Details",
    };
    // A click that ends a selection of text is not meant to open anything.
    const onClick = ({ currentTarget, target }) => {
      const selection = getSelection();
      const selects =
        !selection.isCollapsed && currentTarget.contains(selection.anchorNode) && target.tagName !== "BUTTON";
      if (!selects) setOpenedIn(row === opened ? null : { table, row });
    };
    const cell = (column, at) =>
      html`<${Cell} table=${table} column=${column} row=${row} toggle=${at === 0 && toggle} />`;
    return html`<${Fragment} key=${row}>
      <tr role="row" class="row" onClick=${onClick}>${columns.map(cell)}</tr>
      ${
        row === opened &&
        html`<tr role="row" class="open">
        <td role="cell" colspan=${columns.length}><${OpenRow} table=${table} row=${row} /></td>
      </tr>`
      }
    <//>`;
  };
  const onScroll = ({ target }) => {
    const isNearEnd =
      target.scrollTop > 0 && target.scrollHeight - target.scrollTop < 2 * target.clientHeight;
    // The button that has the focus must not move away, or vanish.
    if (count < rows.length && isNearEnd && !document.activeElement.matches(".more")) showMore();
  };
  const onMore = () => {
    showMore();
    focusLater(`.row:nth-child(${count + 1 + Number(rows.slice(0, count).includes(opened))}) [data-item]`);
  };

  const [held, { all, exact }] = [table.rows.length, table.part];
  return html`
    ${
      held < all &&
      html`<p class="note">
      The page has room for ${number(held)} of the ${number(all)} rows, and the filter sees only those.${" "}
      ${exact > 0 && `Sorted by any figure, the first ${counted(exact, "row is", "rows are")} those of the whole table.`}
    </p>`
    }
    <div class="tools" hidden=${held === 1 && !narrowing && !typed && !steady}>
      <${Search} name="Filter by words" value=${typed} onChange=${setTyped} />
      ${narrowing && html`<${Chip} onRemove=${() => setNarrow(null)}>${narrowing.words}<//>`}
      ${steady && html`<${ScopeChoice} value=${table.scope} onChange=${(scope) => setTable(TableModel.of(id, scope))} />`}
      <output>${(typed.trim() || narrowing ? `${number(rows.length)} of ` : "") + counted(held, "row")}</output>
    </div>
    <div class="table" ref=${box} onScroll=${onScroll} tabindex="-1">
      <table role="table">
        <${ArrowList} tag="thead" role="rowgroup"><tr role="row">${columns.map(heading)}</tr><//>
        <${ArrowList} tag="tbody" role="rowgroup">${rows.slice(0, count).map(body)}<//>
      </table>
      ${count < rows.length && html`<button class="more" onClick=${onMore}>Show more (${number(rows.length - count)} left)</button>`}
    </div>`;
}
