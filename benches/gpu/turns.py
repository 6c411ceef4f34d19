"""Lets copies of a workload run in turns, so that drift in the host's speed affects all equally.

For each number of seconds on standard input, a workload runs that long and then prints
`turn UNITS SECONDS`. The variable PEER names a profiler to run it under.
"""

import contextlib
import os
import sys
import tempfile
import time
from collections.abc import Callable, Iterator

import torch


@contextlib.contextmanager
def peer(name: str) -> Iterator[None]:
    """Profile with one of the tools that run inside the process, or with none."""
    if name == "torch.profiler":
        with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CUDA]):
            yield
    elif name == "proton":
        from triton import profiler

        with tempfile.TemporaryDirectory() as folder:
            profiler.start(f"{folder}/proton", data="trace")
            yield
            profiler.finalize()
    else:
        yield


def take_turns(unit: Callable[[], object]) -> None:
    """Serve turns until standard input ends. `unit` must wait for its GPU work."""
    for _ in range(5):
        unit()
    with peer(os.environ.get("PEER", "")):
        for line in sys.stdin:
            units, start = 0, time.perf_counter()
            while (elapsed := time.perf_counter() - start) < float(line):
                unit()
                units += 1
            print("turn", units, elapsed, flush=True)
