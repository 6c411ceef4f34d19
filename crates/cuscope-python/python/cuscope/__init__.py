"""See what a CUDA program does on the GPU.

    with cuscope.record() as trace:
        with cuscope.range("step", batch=32):
            step()
    trace.findings                        # what to change, and what that will gain
    trace.view("kernels").to_pandas()

`cuscope.open(path)` reads a recording or another profiler's file, and `cuscope.diff(base, new)`
compares two traces. In a notebook, `%%cuscope` records a cell.
"""

from . import _magic, _native
from ._diff import Diff, Ruling, diff
from ._errors import (
    BusyError,
    Error,
    NotFoundError,
    ReadError,
    RecordError,
    SelectionError,
    TraceWarning,
    UsageError,
    WriteError,
)
from ._filters import Filters
from ._findings import Finding, Findings
from ._magic import load_ipython_extension as load_ipython_extension
from ._range import Range
from ._range import range as range
from ._record import record
from ._table import Table
from ._trace import Trace
from ._trace import open as open

__version__: str = _native.VERSION

VIEWS: dict[str, str] = dict(_native.VIEWS)
"""The name of each view, and what it shows."""

TABLES: tuple[str, ...] = tuple(_native.TABLES)
"""The name of each table of records, for `Trace.table`."""

# `open` and `range` are left out, so that `from cuscope import *` does not hide Python's own.
__all__ = [
    "TABLES",
    "VIEWS",
    "BusyError",
    "Diff",
    "Error",
    "Filters",
    "Finding",
    "Findings",
    "NotFoundError",
    "Range",
    "ReadError",
    "RecordError",
    "Ruling",
    "SelectionError",
    "Table",
    "Trace",
    "TraceWarning",
    "UsageError",
    "WriteError",
    "diff",
    "record",
]

_magic.register()
