"""Where a trace's records are. The traces that select parts of them share this."""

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
        """With no path it has a temporary folder, for as long as it lives."""
        if path is None:
            path = pathlib.Path(tempfile.mkdtemp(prefix="cuscope-"))
            weakref.finalize(self, _remove, path, os.getpid())
        self.path = path
        self.title = title
        self.progress = progress
        self.source = _native.Source(path)
        self._version = _version(path)
        # What must succeed before the records can be read.
        self.pending: Callable[[Store], None] | None = None

    def prepare(self) -> None:
        if self._version not in (None, _version(self.path)):
            raise ReadError(f"{str(self.path)!r} has changed since it was opened: open it again")
        if self.pending is not None:
            self.pending(self)
            self.pending = None

    @contextlib.contextmanager
    def reading(self, label: str = "Reading") -> Iterator[Callable[[float], object]]:
        """Gives what shows the progress of a read, and afterwards passes on its warnings."""
        self.prepare()
        with _progress.shown(self.progress, label) as progress:
            yield progress
        warn(self.source.take_warnings())


def _version(path: pathlib.Path) -> tuple[int, int] | None:
    """What tells a file from another that takes its name. A folder may grow, and has none."""
    try:
        about = path.stat()
    except OSError:
        return None
    return (about.st_mtime_ns, about.st_size) if stat.S_ISREG(about.st_mode) else None


def _remove(folder: pathlib.Path, owner: int) -> None:
    # A forked child also runs this as it exits.
    if os.getpid() == owner:
        shutil.rmtree(folder, ignore_errors=True)
