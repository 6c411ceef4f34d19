"""Shows how far long work has got."""

from __future__ import annotations

import contextlib
import sys
import time
from collections.abc import Iterator
from typing import Any, Callable, Union

from . import _notebook

Progress = Union[bool, Callable[[float], object]]

# Work that is over sooner than this many seconds shows nothing.
SHOW_AFTER_SECONDS = 0.5


@contextlib.contextmanager
def shown(progress: Progress, label: str) -> Iterator[Callable[[float], object]]:
    """Yield a function to call with the fraction done. The display is erased at the end."""
    if callable(progress):
        yield progress
        return
    bar = _Bar(label)
    try:
        yield bar.show if progress else lambda _: None
    finally:
        bar.clear()


class _Bar:
    """A progress display in a notebook's output, or on stderr if that is a terminal."""

    def __init__(self, label: str) -> None:
        self.label = label
        self.began = time.monotonic()
        self.percent: int | None = None
        self.output: Any = None

    def show(self, done: float) -> None:
        percent = int(done * 100)
        if percent == self.percent or time.monotonic() - self.began < SHOW_AFTER_SECONDS:
            return
        self.percent = percent
        text = f"{self.label} {percent}%"
        html = f"{self.label} <progress max=100 value={percent}></progress> {percent}%"
        self.put(text, {"text/plain": text, "text/html": html})

    def clear(self) -> None:
        if self.percent is not None:
            self.put("", {"text/plain": "", "text/html": ""})

    def put(self, text: str, bundle: dict[str, str]) -> None:
        if self.output is not None:
            self.output.update(bundle, raw=True)
        elif _notebook.has_kernel():
            from IPython.display import display

            self.output = display(bundle, raw=True, display_id=True)
        elif sys.stderr is not None and sys.stderr.isatty():
            print(f"\r{text}\x1b[K", end="", file=sys.stderr, flush=True)
