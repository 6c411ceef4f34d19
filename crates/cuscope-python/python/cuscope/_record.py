"""Recording this process."""

from __future__ import annotations

import atexit
import contextlib
import functools
import numbers
import os
import sys
import threading
from collections.abc import Iterable, Iterator
from contextlib import AbstractContextManager
from typing import Any, Callable, Literal

from . import _native, _notebook
from ._errors import BusyError, Error, RecordError, UsageError, warn
from ._filters import Path
from ._progress import Progress, shown
from ._range import Range
from ._store import Store
from ._trace import Trace, absolute

# After Ctrl-C, wait for the GPU for only this many seconds, because it may be what hangs.
INTERRUPTED_WAIT = 1.0

_recording = threading.Lock()


def record(
    path: Path | None = None,
    *,
    name: str = "cuscope.record",
    stacks: Literal["python", "native", "none"] = "python",
    source: bool = True,
    enable: Iterable[str] = (),
    disable: Iterable[str] = (),
    health: bool = True,
    shared: bool = False,
    wait: float = 30.0,
    progress: Progress = True,
) -> AbstractContextManager[Trace]:
    """Record what this process does on the GPU during a `with` block, from all its threads.

        with cuscope.record() as trace:
            step()
        print(trace)

    The trace can be read once the block has ended, even if it ended with an exception. CUDA and
    PyTorch may have been started long before the block.

    - Under `cuscope record`, the block becomes a range of that recording, and the trace is that
      part of it.
    - If another profiler is active, entering the block raises `BusyError`.
    - If the process is killed, the last 30 s are lost. `cuscope record` keeps those too.

    path: the trace folder; by default a temporary one, which is deleted with the `Trace` object
    name: the title of the HTML report, and the name of the range under `cuscope record`
    stacks: which call stacks to record
    source: whether to record the text of source lines
    enable, disable: activities to add or leave out, as for `cuscope record --enable`
    health: whether to read the GPUs' clocks, power and temperature
    shared: allow other recordings in the same folder, such as those of other ranks
    wait: the most seconds to wait for the GPUs to finish their work, before the block and after it;
        0 does not wait
    progress: as for `cuscope.open`
    """
    if not isinstance(wait, numbers.Real) or not wait >= 0:
        raise UsageError(f"`wait` is a number of seconds, not {wait!r}")
    if stacks not in ("python", "native", "none"):
        raise UsageError(f'`stacks` is "python", "native" or "none", not {stacks!r}')
    folder = None if path is None else absolute(path)
    switches = {"source": bool(source), "health": bool(health), "shared": bool(shared)}
    options = {"stacks": stacks, "enable": _names(enable), "disable": _names(disable), **switches}

    def begin() -> AbstractContextManager[Trace]:
        store = Store(folder, name, progress)
        store.pending = _refuse_early_read
        if _native.outer_trace() is None:
            return _own_recording(store, options, wait)
        return _outer_range(store, folder is not None, bool(shared), wait)

    return _Recording(begin)


class _Recording:
    """Makes a new trace each time that it is entered."""

    def __init__(self, begin: Callable[[], AbstractContextManager[Trace]]) -> None:
        self._begin = begin
        self._entered: list[AbstractContextManager[Trace]] = []

    def __enter__(self) -> Trace:
        recording = self._begin()
        trace = recording.__enter__()
        self._entered.append(recording)
        return trace

    def __exit__(self, *exception: Any) -> None:
        self._entered.pop().__exit__(*exception)


def _names(activities: Iterable[str]) -> list[str]:
    return activities.split(",") if isinstance(activities, str) else list(activities)


def _refuse_early_read(store: Store) -> None:
    raise RecordError("the trace is still being recorded: read it after the `with` block")


@contextlib.contextmanager
def _own_recording(store: Store, options: dict[str, object], wait: float) -> Iterator[Trace]:
    _refuse_torch_profiler()
    lock, pid = _recording, os.getpid()
    if not lock.acquire(blocking=False):
        raise BusyError("cuscope.record() is recording already; mark a part with cuscope.range()")
    try:
        _wait_for_gpus(wait, "earlier work, which is not recorded, may delay the block's work")
        recording = _native.Recording(store.path, options, _notebook.snippets())
        atexit.register(recording.finish)
        try:
            yield Trace(store, {})
        except KeyboardInterrupt:
            wait = min(wait, INTERRUPTED_WAIT)
            raise
        finally:
            try:
                if os.getpid() == pid:
                    _wait_for_gpus(wait, "what still runs is recorded as unfinished")
            finally:
                atexit.unregister(recording.finish)
                store.pending = None
                recording.finish()
    finally:
        lock.release()


@contextlib.contextmanager
def _outer_range(store: Store, is_named: bool, shared: bool, wait: float) -> Iterator[Trace]:
    start_ns, pid = _native.now_ns(), os.getpid()
    try:
        with Range(store.title, {}):
            yield Trace(store, {})
    except KeyboardInterrupt:
        wait = min(wait, INTERRUPTED_WAIT)
        raise
    finally:
        store.pending = functools.partial(_copy_part, (start_ns, _native.now_ns()), shared, wait)
        # Copying delays the program, so it is put off until the first read, unless the caller named
        # a folder.
        if is_named and os.getpid() == pid:
            try:
                store.prepare()
            except Error as error:
                warn([f"the block is only in the trace of `cuscope record`: {error}"])


def _copy_part(times_ns: tuple[int, int], shared: bool, wait: float, store: Store) -> None:
    _wait_for_gpus(wait, "what still runs is left out")
    with shown(store.progress, "Collecting") as progress:
        _native.copy_part(times_ns, store.path, shared, progress)


def _wait_for_gpus(seconds: float, consequence: str) -> None:
    # Waiting would make the capture of a graph fail.
    if seconds and not _is_capturing() and not _native.wait_for_gpus(seconds):
        warn([f"the GPU was still busy after {seconds:g} s (see `wait`): {consequence}"])


def _is_capturing() -> bool:
    cuda = sys.modules.get("torch.cuda")
    try:
        return bool(cuda and cuda.is_initialized() and cuda.is_current_stream_capturing())
    except (AttributeError, RuntimeError):
        # A GPU's failure is for the program's own calls to raise.
        return False


def _refuse_torch_profiler() -> None:
    profiler = sys.modules.get("torch.autograd.profiler")
    if getattr(profiler, "_is_profiler_enabled", False):
        raise BusyError(
            "torch.profiler is running, and CUPTI serves one profiler at a time: "
            "use either that or cuscope.record()"
        )


def _in_forked_child() -> None:
    global _recording
    _recording = threading.Lock()
    _native.forget_recording()


os.register_at_fork(after_in_child=_in_forked_child)
