"""The location of a trace's records, shared by the `Trace` objects that select parts of it."""

from __future__ import annotations

import contextlib
import os
import pathlib
import shutil
import stat
import tempfile
import weakref
from collections.abc import Iterator
from typing import Callable

from . import _native, _progress
from ._errors import ReadError, warn
from ._progress import Progress


class Store:
    def __init__(self, path: pathlib.Path | None, title: str, progress: Progress) -> None:
        """If `path` is None, use a temporary folder that is deleted with this object."""
        if path is None:
            path = pathlib.Path(tempfile.mkdtemp(prefix="cuscope-"))
            weakref.finalize(self, _remove, path, os.getpid())
        self.path = path
        self.title = title
        self.progress = progress
        self.source = _native.Source(path)
        self._version = _version(path)
        # A step that must succeed before the first read.
        self.pending: Callable[[Store], None] | None = None

    def prepare(self) -> None:
        if self._version not in (None, _version(self.path)):
            raise ReadError(f"{str(self.path)!r} has changed since it was opened: open it again")
        if self.pending is not None:
            self.pending(self)
            self.pending = None

    @contextlib.contextmanager
    def reading(self, label: str = "Reading") -> Iterator[Callable[[float], object]]:
        """Yield the progress callback for a read, and afterwards issue the read's warnings."""
        self.prepare()
        with _progress.shown(self.progress, label) as progress:
            yield progress
        warn(self.source.take_warnings())


def _version(path: pathlib.Path) -> tuple[int, int] | None:
    """A file's time and size, to detect a replacement. None for a folder, which may grow."""
    try:
        about = path.stat()
    except OSError:
        return None
    return (about.st_mtime_ns, about.st_size) if stat.S_ISREG(about.st_mode) else None


def _remove(folder: pathlib.Path, owner: int) -> None:
    # A forked child also runs this as it exits.
    if os.getpid() == owner:
        shutil.rmtree(folder, ignore_errors=True)
