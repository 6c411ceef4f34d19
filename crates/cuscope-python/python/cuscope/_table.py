"""The rows of a view or of a table."""

from __future__ import annotations

import html
import operator
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any, NoReturn, overload

from . import _native, _notebook
from ._errors import UsageError

if TYPE_CHECKING:
    import pandas
    import polars
    import pyarrow

SHOWN_ROWS = 20
ROWS_AT_A_TIME = 4096


class Table:
    """The rows of a view or a table, held in memory as Arrow columns.

    pyarrow, Polars and DuckDB accept a `Table` directly, through Arrow's stream interface and
    without a copy. It also works without those packages: `for row in table` and `table[0]` give
    dicts, and `table["name"]` gives a list.

    In a table of records, text columns are categorical, because a long kernel name may be repeated
    in millions of rows.
    """

    def __init__(self, name: str, rows: _native.Rows) -> None:
        self._rows = rows
        self.name: str = name
        """The view's or the table's name."""
        self.columns: tuple[str, ...] = tuple(rows.names())
        """The columns' names. Times are in nanoseconds and sizes in bytes."""
        self.warnings: list[str] = rows.warnings
        """Warnings that the trace is incomplete."""
        self.notes: list[str] = rows.notes
        """Notes on how the rows were computed."""

    def __len__(self) -> int:
        return len(self._rows)

    def __iter__(self) -> Iterator[dict[str, Any]]:
        for start in range(0, len(self), ROWS_AT_A_TIME):
            yield from self._dicts(start, start + ROWS_AT_A_TIME)

    @overload
    def __getitem__(self, key: str) -> list[Any]: ...
    @overload
    def __getitem__(self, key: int) -> dict[str, Any]: ...
    @overload
    def __getitem__(self, key: slice) -> list[dict[str, Any]]: ...
    def __getitem__(self, key: str | int | slice) -> Any:
        if isinstance(key, slice):
            return [self[row] for row in range(len(self))[key]]
        if not isinstance(key, str):
            if not -len(self) <= operator.index(key) < len(self):
                raise IndexError(f"{self.name} has no row {key}; it has {len(self)}")
            row = key % len(self)
            return self._dicts(row, row + 1)[0]
        if key not in self.columns:
            raise UsageError(f"{self.name} has no column `{key}`; it has {', '.join(self.columns)}")
        return self._rows.values(self.columns.index(key), 0, len(self))

    def _dicts(self, start: int, stop: int) -> list[dict[str, Any]]:
        columns = [self._rows.values(index, start, stop) for index in range(len(self.columns))]
        return [dict(zip(self.columns, row)) for row in zip(*columns)]

    def __contains__(self, column: object) -> bool:
        return column in self.columns

    def __array__(self, *args: object, **kwargs: object) -> NoReturn:
        # `pandas.DataFrame(table)` comes here, and would otherwise round the ids in the rows.
        raise UsageError("call the table's to_pandas(), which does not round its ids")

    def __arrow_c_schema__(self) -> object:
        return self._rows.arrow_schema()

    def __arrow_c_stream__(self, requested_schema: object = None) -> object:
        return self._rows.arrow_stream()

    def to_arrow(self) -> pyarrow.Table:
        """Convert to a pyarrow table, without a copy. This needs pyarrow 15 or later."""
        import pyarrow

        return pyarrow.RecordBatchReader.from_stream(self).read_all()

    def to_polars(self) -> polars.DataFrame:
        """Convert to a Polars DataFrame, without a copy. This needs Polars 1.3 or later."""
        import polars

        return polars.DataFrame(self)

    def to_pandas(self, *, copy: bool = True) -> pandas.DataFrame:
        """Convert to a pandas DataFrame.

        Integer columns that may have nulls become `Int64`, so that ids and times are not rounded to
        floats. With `copy=False` the frame has Arrow's types and shares this table's memory, which
        needs pyarrow.
        """
        import pandas

        from ._pandas import frame

        if copy:
            return frame(self._rows)
        return self.to_arrow().to_pandas(types_mapper=pandas.ArrowDtype, ignore_metadata=True)

    def _remarks(self) -> list[str]:
        count = f"{len(self):,} {'row' if len(self) == 1 else 'rows'}"
        extent = f"the first {SHOWN_ROWS} of {count}" if len(self) > SHOWN_ROWS else count
        warnings = [f"Warning: {warning}" for warning in self.warnings]
        return [f"{self.name}: {extent}", *warnings, *(f"Note: {note}" for note in self.notes)]

    def __repr__(self) -> str:
        columns = []
        # Text columns go last, so that long names do not push the numbers out of sight.
        for title, _, is_numeric, cells in sorted(self._rows.shown(SHOWN_ROWS), key=_is_text):
            texts = [title, *(short for short, _ in cells)]
            pad, width = str.rjust if is_numeric else str.ljust, max(map(len, texts))
            columns.append([pad(text, width) for text in texts])
        return "\n".join([*("  ".join(row).rstrip() for row in zip(*columns)), *self._remarks()])

    def _repr_html_(self) -> str:
        columns = []
        for title, about, is_numeric, cells in self._rows.shown(SHOWN_ROWS):
            tagged = [("th", title, about), *(("td", *cell) for cell in cells)]
            columns.append([_cell(*cell, is_numeric) for cell in tagged])
        rows = [f"<tr>{''.join(row)}</tr>" for row in zip(*columns)]
        table = (
            f"<table><thead>{''.join(rows[:1])}</thead><tbody>{''.join(rows[1:])}</tbody></table>"
        )
        remarks = "".join(f"<p>{html.escape(remark)}</p>" for remark in self._remarks())
        return _notebook.plain(table + remarks)


def _is_text(column: tuple[str, str, bool, object]) -> bool:
    return not column[2]


def _cell(tag: str, text: str, tooltip: str, is_numeric: bool) -> str:
    style = "text-align:right;white-space:nowrap" if is_numeric else "text-align:left"
    title = f' title="{html.escape(tooltip)}"' if tooltip != text else ""
    return f'<{tag} style="{style}"{title}>{html.escape(text)}</{tag}>'
