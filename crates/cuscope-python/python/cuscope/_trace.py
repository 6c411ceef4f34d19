"""`cuscope.open` and the class `Trace`."""

from __future__ import annotations

import errno
import operator
import os
import pathlib
import stat
from collections.abc import Sequence
from datetime import timedelta
from typing import TYPE_CHECKING, Literal

from . import _export, _filters, _native, _notebook
from ._errors import NotFoundError, ReadError, UsageError, WriteError, warn
from ._filters import Chosen, Filters, Path
from ._findings import Finding, Findings
from ._progress import Progress
from ._store import Store
from ._table import Table

if TYPE_CHECKING:
    from typing_extensions import Unpack


def open(path: Path, *, progress: Progress = True, **filters: Unpack[Filters]) -> Trace:
    """Open a recording, or any file or folder that `cuscope import` reads.

    progress: whether long reads show their progress in a notebook or a terminal, or a function to
        call with the fraction done
    filters: applied to every later query on the trace; see `Filters`
    """
    chosen, whole = _filters.merge({}, filters), absolute(path)
    try:
        mode = whole.stat().st_mode
    except (FileNotFoundError, NotADirectoryError):
        raise NotFoundError(errno.ENOENT, "there is no such trace", os.fspath(path)) from None
    except OSError as error:
        raise ReadError(f"cannot read {str(whole)!r}: {error.strerror}") from None
    if not (stat.S_ISREG(mode) or stat.S_ISDIR(mode)):
        raise ReadError(f"{str(whole)!r} can be read only once: save it to a file first")
    store = Store(whole, os.fsencode(whole.name).decode(errors="replace"), progress)
    with store.reading() as shown:
        store.source.check(shown)
    return Trace(store, chosen)


def absolute(path: Path) -> pathlib.Path:
    """An absolute path, which stays valid if the program changes its working directory."""
    if "\0" in (text := os.fsdecode(path)) or not text:
        raise UsageError(f"{text!r} is not a valid path")
    return pathlib.Path(os.path.expanduser(text)).absolute()


class Trace:
    """What a program did on the GPU. `cuscope.open` and `cuscope.record` return one.

    A notebook displays it as the HTML report, and `print(trace)` gives the text of `cuscope
    report`. Its methods take filters as keyword arguments; see `Filters`. They release the GIL
    while they read the trace, and Ctrl-C interrupts them.
    """

    def __init__(self, store: Store, chosen: Chosen) -> None:
        self._store = store
        self._chosen = chosen
        self._report: _native.Report | None = None

    @property
    def path(self) -> pathlib.Path:
        """The trace's folder or file. A temporary folder is deleted with the trace."""
        self._store.prepare()
        return self._store.path

    def select(self, **filters: Unpack[Filters]) -> Trace:
        """The same trace with more filters. Each replaces any earlier filter of the same name."""
        return Trace(self._store, _filters.merge(self._chosen, filters))

    def _pairs(self, filters: Filters) -> list[tuple[str, str]]:
        return _filters.pairs(_filters.merge(self._chosen, filters))

    def _default_report(self) -> _native.Report:
        if self._report is None:
            with self._store.reading() as progress:
                self._report = self._store.source.report(self._pairs({}), progress)
        return self._report

    @property
    def headline(self) -> str:
        """How busy the GPUs were, in a sentence."""
        return self._default_report().headline()

    @property
    def findings(self) -> Findings:
        """What wastes GPU time, each with the line to change and what that will gain.

        Findings rely on seeing all the work of a GPU. With a filter that hides some of it, such as
        `kernel`, the list is empty and a warning is issued.
        """
        report = self._default_report()
        rows = Table("findings", report.findings())
        warn([*rows.warnings, *(rows.notes if report.are_findings_hidden() else [])])
        return Findings(map(Finding, rows), report.findings_text())

    def view(
        self,
        name: str,
        /,
        *,
        sort: str | None = None,
        top: int | None = None,
        **filters: Unpack[Filters],
    ) -> Table:
        """Compute one of `cuscope.VIEWS`, such as "kernels", "lines", "steps" or "gaps".

        The columns have the same names as in the command line's JSON.

        sort: a column's name, optionally followed by ":asc" or ":desc"
        top: keep only this many rows; 0 keeps all
        """
        if top is not None and not 0 <= operator.index(top) < 2**63:
            raise UsageError(f"`top` is a number of rows, not {top}")
        with self._store.reading() as progress:
            rows = self._store.source.view(name, self._pairs(filters), (sort, top), progress)
        warn(rows.warnings)
        return Table(name, rows)

    def table(
        self, name: str, /, *, columns: Sequence[str] | None = None, **filters: Unpack[Filters]
    ) -> Table:
        """Read one of `cuscope.TABLES`, such as "kernels" or "ranges", with a row for each record.

        The whole table is held in memory, so for a long trace choose `columns` or use filters. The
        table "range_paths" ignores filters: it has the path of every range, and can be joined on
        `range_id`.
        """
        names = [columns] if isinstance(columns, str) else columns
        with self._store.reading() as progress:
            rows = self._store.source.table(name, self._pairs(filters), names, progress)
        warn(rows.warnings)
        return Table(name, rows)

    def to_html(self, **filters: Unpack[Filters]) -> str:
        """The report as a self-contained HTML page."""
        with self._store.reading() as progress:
            page = self._store.source.page(self._store.title, self._pairs(filters), progress)
        return page

    def export(
        self,
        path: Path,
        to: Literal["chrome", "perfetto", "pprof", "folded", "parquet", "html"] | None = None,
        *,
        view: str | None = None,
        table: str | None = None,
        weight: Literal["gpu", "idle", "launches"] | None = None,
        gzip: bool = False,
        **filters: Unpack[Filters],
    ) -> pathlib.Path:
        """Write a timeline, a profile, the HTML report, or one view or table as Parquet.

        path: the file to write. A folder, or a str that ends in "/", gets one timeline for each
            rank.
        to: the format. By default it follows from the extension: .json, .pftrace, .pprof, .folded,
            .html or .parquet.
        view, table: what a Parquet file holds
        weight: what a pprof or folded profile measures
        gzip: compress a timeline or folded stacks
        """
        name, output = os.fsdecode(path), absolute(path)
        target = _export.target(name, to, view, table, weight)
        self._store.prepare()
        self._store.source.protect(output)
        if target[0] == "html":
            if gzip or name.endswith((".gz", "/")):
                raise UsageError("the page is one plain file: leave out `gzip`, .gz or /")
            try:
                output.write_text(self.to_html(**filters), encoding="utf-8")
            except OSError as error:
                raise WriteError(f"cannot write {str(output)!r}: {error.strerror}") from None
            return output
        spelled = os.path.join(output, "") if name.endswith("/") else str(output)
        with self._store.reading("Exporting") as progress:
            self._store.source.export(target, (spelled, gzip), self._pairs(filters), progress)
        return output

    def send(
        self,
        endpoint: str | None = None,
        *,
        protocol: Literal["grpc", "http/protobuf"] | None = None,
        service: str | None = None,
        threshold: timedelta | None = None,
        trace_all: bool = False,
        gzip: bool = False,
        wait: timedelta | None = None,
        **filters: Unpack[Filters],
    ) -> None:
        """Send spans and metrics to an OpenTelemetry collector, as `cuscope export --to otlp` does.

        threshold: send a span for GPU work that lasts at least this long
        trace_all: send a span for all GPU work, however short
        wait: how long to keep retrying a collector that fails

        The `OTEL_` environment variables give the defaults.
        """
        collector = {"endpoint": endpoint, "protocol": protocol, "service": service, "gzip": gzip}
        limits = {"threshold": threshold, "trace_all": trace_all, "wait": wait}
        with self._store.reading("Exporting") as progress:
            self._store.source.send({**collector, **limits}, self._pairs(filters), progress)

    def save(self, folder: Path) -> Trace:
        """Write the whole trace as a Parquet dataset, ignoring its filters, and open the copy."""
        output = absolute(folder)
        self._store.prepare()
        if self._store.path.resolve() in output.resolve().parents:
            raise WriteError(f"{str(output)!r} is inside the trace itself; choose another folder")
        with self._store.reading("Saving") as progress:
            self._store.source.save(output, progress)
        return open(output, progress=self._store.progress)

    def __str__(self) -> str:
        return self._default_report().text()

    def __repr__(self) -> str:
        filters = "".join(f", {name}={value!r}" for name, value in _filters.pairs(self._chosen))
        return f"<cuscope.Trace {str(self._store.path)!r}{filters}>"

    def _repr_html_(self) -> str:
        return _notebook.framed(self.to_html())
