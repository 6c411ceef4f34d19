"""Long reads let other threads run, show progress and stop at Ctrl-C."""

import os
import signal
import threading

import cuscope
import pytest
from conftest import write_rank
from cuscope import _progress


@pytest.fixture(scope="module")
def long_file(tmp_path_factory):
    return write_rank(tmp_path_factory.mktemp("long") / "long.json", steps=50_000)


def test_progress_is_reported_while_other_threads_run(long_file):
    parts, turns, is_over = [], [0], threading.Event()

    def count():
        while not is_over.wait(0.001):
            turns[0] += 1

    thread = threading.Thread(target=count)
    thread.start()
    try:
        trace = cuscope.open(long_file, progress=lambda part: parts.append((part, turns[0])))
        assert len(trace.table("kernels")) == 100_000
    finally:
        is_over.set()
        thread.join()
    assert any(0 < part < 1 for part, _ in parts)
    # Python's own switching would give the other thread one turn for each call.
    assert parts[-1][1] - parts[0][1] > len(parts)


@pytest.fixture
def python_handles_ctrl_c():
    """A shell starts a background job with SIGINT ignored, and Python then leaves it so."""
    before = signal.signal(signal.SIGINT, signal.default_int_handler)
    yield
    signal.signal(signal.SIGINT, before)


def test_ctrl_c_stops_an_export_and_leaves_no_file(long_file, tmp_path, python_handles_ctrl_c):
    trace = cuscope.open(long_file, progress=False)
    trace._store.progress = lambda _: os.kill(os.getpid(), signal.SIGINT)
    with pytest.raises(KeyboardInterrupt):
        trace.export(tmp_path / "kernels.parquet", table="kernels")
    assert not (tmp_path / "kernels.parquet").exists()
    trace._store.progress = False
    assert len(trace.table("kernels", step=1)) == 2


def test_a_terminal_gets_a_progress_line_that_is_erased_at_the_end(monkeypatch):
    reader, writer = os.openpty()
    monkeypatch.setattr(_progress, "SHOW_AFTER_SECONDS", 0)
    with open(writer, "w") as terminal:
        monkeypatch.setattr("sys.stderr", terminal)
        with _progress.shown(True, "Reading") as show:
            show(0.42)
        print("end", file=terminal, flush=True)
        shown = b""
        while b"end" not in shown:
            shown += os.read(reader, 100)
    os.close(reader)
    assert shown.startswith(b"\rReading 42%\x1b[K\r\x1b[Kend")
