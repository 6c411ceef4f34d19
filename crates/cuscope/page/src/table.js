// A table that its reader can sort, filter and open. It holds all its rows, and shows more on demand.

import { Fragment, html, useLayoutEffect, useMemo, useRef, useState } from "../libraries/index.js";
import { ArrowList, Chip, Search, useFocusLater } from "./controls.js";
import { label, place, rawText } from "./data.js";
import { useRequests } from "./navigation.js";
import { TableModel, isNumeric } from "./table-model.js";
import { OpenRow } from "./table-row.js";
import { counted, number } from "./units.js";

/** @import { Column, Narrowing } from "./table-model.js" */

const IS_NARROW = matchMedia("(max-width: 700px)");
const MORE_ROWS = 100;

/**
 * A comparison begins with what changed, as on the command line.
 * @type {(table: TableModel) => ?Narrowing}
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
    empty: !shown && !toggle,
  };
  const verdict = column.key === "verdict" && table.value("delta_ns", row) != null ? shown : "";
  return html`<td role="cell" class=${Object.keys(classes)
    .filter((it) => classes[it])
    .join(" ")} data-title=${column.title}
    data-verdict=${verdict || null} style=${isBar ? `--bar:${100 * Math.min(1, value)}%` : null}>
    ${toggle ? html`<button data-item ...${toggle}>${shown}</button>` : shown}
  </td>`;
}

/** @type {(props: { id: string }) => any} */
export function Table({ id }) {
  const table = TableModel.of(id);
  const firstRows = IS_NARROW.matches ? 6 : 20;
  const [typed, setTyped] = useState("");
  const [narrowing, setNarrowing] = useState(() => firstNarrowing(table));
  const [order, setOrder] = useState(null);
  const [opened, setOpened] = useState(null);
  const sorted = useMemo(() => table.sorted(order), [order]);
  const rows = useMemo(() => table.filtered(sorted, typed, narrowing), [sorted, typed, narrowing]);
  const [more, setMore] = useState({ rows, count: 0 });
  const count = firstRows + (more.rows === rows ? more.count : 0);
  const showMore = () => setMore({ rows, count: count - firstRows + (IS_NARROW.matches ? 20 : MORE_ROWS) });

  const box = useRef(null);
  const focusLater = useFocusLater(box);
  useLayoutEffect(() => void (box.current.scrollTop = 0), [rows]);
  useRequests(id, ({ finding, line, name }) => {
    const isGuilty = (/** @type {number} */ row) =>
      finding?.isOfRanks && table.value("rank", row) === finding.rank;
    const guilty = table.rows.find(isGuilty);
    setTyped("");
    setOrder(null);
    setOpened(name == null ? guilty : table.rowNamed(name));
    if (name != null) setNarrowing({ words: label(name), keeps: (row) => table.value("name", row) === name });
    else if (line) setNarrowing({ words: `At ${place(line)}`, keeps: (row) => table.isFrom(row, line) });
    else if (guilty >= firstRows) setNarrowing({ words: `Rank ${finding.rank}`, keeps: isGuilty });
    else setNarrowing(table.narrowingFor(finding));
    focusLater(name == null && guilty == null ? "[data-item]" : '[data-item][aria-expanded="true"]');
  });

  const heading = (/** @type {Column} */ column) => {
    const isSorted = order?.column === column;
    const sort = () =>
      setOrder({
        column,
        rising: isSorted ? !order.rising : !isNumeric(column) || ["Id", "Offset"].includes(column.unit),
      });
    return html`<th role="columnheader" class=${isNumeric(column) ? null : "text"}
      aria-sort=${isSorted ? (order.rising ? "ascending" : "descending") : null}>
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
      if (!selects) setOpened(row === opened ? null : row);
    };
    const cell = (column, at) =>
      html`<${Cell} table=${table} column=${column} row=${row} toggle=${at === 0 && toggle} />`;
    return html`<${Fragment} key=${row}>
      <tr role="row" class="row" onClick=${onClick}>${table.shown.map(cell)}</tr>
      ${
        row === opened &&
        html`<tr role="row" class="open">
        <td role="cell" colspan=${table.shown.length}><${OpenRow} table=${table} row=${row} /></td>
      </tr>`
      }
    <//>`;
  };
  const onScroll = ({ target }) => {
    if (
      count < rows.length &&
      target.scrollTop > 0 &&
      target.scrollHeight - target.scrollTop < 2 * target.clientHeight
    )
      showMore();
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
    <div class="tools" hidden=${held === 1 && !narrowing && !typed}>
      <${Search} name="Filter by words" value=${typed} onChange=${setTyped} />
      ${narrowing && html`<${Chip} onRemove=${() => setNarrowing(null)}>${narrowing.words}<//>`}
      <output>${(typed.trim() || narrowing ? `${number(rows.length)} of ` : "") + counted(held, "row")}</output>
    </div>
    <div class="table" ref=${box} onScroll=${onScroll} tabindex="-1">
      <table role="table">
        <${ArrowList} tag="thead" role="rowgroup"><tr role="row">${table.shown.map(heading)}</tr><//>
        <${ArrowList} tag="tbody" role="rowgroup">${rows.slice(0, count).map(body)}<//>
      </table>
      ${count < rows.length && html`<button class="more" onClick=${onMore}>Show more (${number(rows.length - count)} left)</button>`}
    </div>`;
}
