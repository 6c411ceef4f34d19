"""The exceptions and the warning."""

from __future__ import annotations

import sys
import warnings
from collections.abc import Iterable


class Error(Exception):
    """The base class of cuscope's exceptions."""


class UsageError(Error, ValueError):
    """An argument is invalid, such as the name of a view that does not exist."""


class SelectionError(Error, LookupError):
    """The filters match nothing in this trace."""


class ReadError(Error):
    """The file or folder cannot be read, or is not a trace."""


class NotFoundError(ReadError, FileNotFoundError):
    """There is nothing at the trace's path."""


class WriteError(Error):
    """A file cannot be written, or an OpenTelemetry collector does not accept the trace."""


class RecordError(Error):
    """This process cannot be recorded, or a trace was read before its recording ended."""


class BusyError(RecordError):
    """Another profiler, or another recording, is tracing this process."""


class TraceWarning(UserWarning):
    """The trace is incomplete, so figures from it may be too low."""


for _class in (Error, *Error.__subclasses__(), NotFoundError, BusyError, TraceWarning):
    _class.__module__ = "cuscope"


def warn(sentences: Iterable[str]) -> None:
    """Warn at the line that called into this package."""
    frame, level = sys._getframe(), 1
    while frame.f_back and frame.f_globals.get("__name__", "").startswith(
        ("cuscope.", "contextlib")
    ):
        frame, level = frame.f_back, level + 1
    for sentence in sentences:
        warnings.warn(sentence, TraceWarning, stacklevel=level)
