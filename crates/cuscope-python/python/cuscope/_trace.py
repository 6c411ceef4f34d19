"""A trace, and the questions that can be put to it."""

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

    `filters` apply to everything that is asked of it; see `Filters`. Long reads show their progress
    in a notebook or a terminal. `progress` turns that off, or is called with the part that is done.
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
    """A path that still holds after the program has changed its folder."""
    if "\0" in (text := os.fsdecode(path)) or not text:
        raise UsageError(f"{text!r} is no path")
    return pathlib.Path(os.path.expanduser(text)).absolute()


class Trace:
    """What a program did on the GPU. `cuscope.open` and `cuscope.record` give one.

    In a notebook it shows as the HTML page, and `print(trace)` gives the text of `cuscope report`.
    Its methods take the command line's filters as keywords; see `Filters`. They read the trace with
    the GIL released, and stop at Ctrl-C.
    """

    def __init__(self, store: Store, chosen: Chosen) -> None:
        self._store = store
        self._chosen = chosen
        self._report: _native.Report | None = None

    @property
    def path(self) -> pathlib.Path:
        """Its folder or file. That of a recording with no path goes when the trace does."""
        self._store.prepare()
        return self._store.path

    def select(self, **filters: Unpack[Filters]) -> Trace:
        """The same trace with these filters, each in place of any that it has of that name."""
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

        Filters that take work out from between other work leave none, with a warning.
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
        """One of `cuscope.VIEWS`, such as "kernels", "lines", "steps" or "gaps".

        Its columns are the keys of the command line's JSON. `sort` is one of them, which ":asc" or
        ":desc" may follow, and `top` keeps the first rows, or for 0 all.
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
        """One of `cuscope.TABLES`, with a row for each record: "kernels", "ranges" and so on.

        All of it is held in memory, so choose `columns` or a part of a long trace. "range_paths"
        has the path of every range whatever the filters, to be joined on `range_id`.
        """
        names = [columns] if isinstance(columns, str) else columns
        with self._store.reading() as progress:
            rows = self._store.source.table(name, self._pairs(filters), names, progress)
        warn(rows.warnings)
        return Table(name, rows)

    def to_html(self, **filters: Unpack[Filters]) -> str:
        """The report as one page, which needs no network."""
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
        """Write a timeline, a profile, the page, or one `view` or `table` as Parquet.

        By default the name says which: .json, .pftrace, .pprof, .folded, .html or .parquet. A folder,
        or a str that ends in "/", gets one timeline for each rank. `weight` is what a profile measures.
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

        GPU work of at least `threshold` becomes a span, or with `trace_all` all of it. `wait` is
        how long a collector that fails is tried. The `OTEL_` variables give the defaults.
        """
        collector = {"endpoint": endpoint, "protocol": protocol, "service": service, "gzip": gzip}
        limits = {"threshold": threshold, "trace_all": trace_all, "wait": wait}
        with self._store.reading("Exporting") as progress:
            self._store.source.send({**collector, **limits}, self._pairs(filters), progress)

    def save(self, folder: Path) -> Trace:
        """Write the whole trace, whatever its filters, as a dataset, and open that."""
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
