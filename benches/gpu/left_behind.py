#!/usr/bin/env python3
"""Measures the overhead that remains after `cuscope.record()` ends, and that of an idle CUPTI.

Processes take turns on one core, before and after each has used CUPTI in its own way. A process's
time is divided by that of the untraced processes in the same round, which cancels the host's drift.
That is divided by the process's own ratio from before, which cancels differences between processes.
"""

import ctypes
import os
import random
import statistics
import subprocess
import sys
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

WAYS = ["untraced", "CUPTI started", "CUPTI turned on and off", "cuscope.record()"]
WORKLOADS = ["launches", "graph"]
COPIES, ROUNDS, KERNELS = 3, 30, 100
CONCURRENT_KERNEL, FORCED = 10, 1

# CUPTI may use its buffers and callbacks at any time.
buffer = ctypes.create_string_buffer(4 << 20)
Size = ctypes.POINTER(ctypes.c_size_t)


def buffer_requested(address: Any, size: Any, most_records: Any) -> None:
    address[0], size[0], most_records[0] = ctypes.addressof(buffer), len(buffer), 0


callbacks = (
    ctypes.CFUNCTYPE(None, Size, Size, Size)(buffer_requested),
    ctypes.CFUNCTYPE(None)(lambda: None),
)


def use_cupti(way: str, work: Callable[[], object]) -> None:
    mapped = Path("/proc/self/maps").read_text().split()
    cupti = ctypes.CDLL(next(word for word in mapped if "libcupti" in word))
    if way.startswith("CUPTI"):
        assert cupti.cuptiActivityRegisterCallbacks(*callbacks) == 0
    if way == "CUPTI turned on and off":
        assert cupti.cuptiActivityEnable(CONCURRENT_KERNEL) == 0
        work()
        assert cupti.cuptiActivityDisable(CONCURRENT_KERNEL) == 0
        assert cupti.cuptiActivityFlushAll(FORCED) == 0
    if way == "cuscope.record()":
        import cuscope

        with cuscope.record():
            work()


def serve(way: str) -> None:
    """For each workload's name on standard input, print the first quintile of its times."""
    import torch

    x, graph = torch.zeros(8, device="cuda"), torch.cuda.CUDAGraph()

    def launch() -> None:
        for _ in range(KERNELS):
            x.add_(1)

    def seconds(workload: str) -> float:
        began = time.perf_counter()
        (graph.replay if workload == "graph" else launch)()
        torch.cuda.synchronize()
        return time.perf_counter() - began

    launch()
    with torch.cuda.graph(graph):
        launch()
    for word in map(str.strip, sys.stdin):
        if word == "use":
            use_cupti(way, lambda: [seconds(workload) for workload in WORKLOADS])
        print(sorted(seconds(word) for _ in range(25))[5], flush=True)


def ask(process: subprocess.Popen[str], word: str) -> float:
    assert process.stdin and process.stdout
    print(word, file=process.stdin, flush=True)
    return float(process.stdout.readline())


def relative_times(processes: list[subprocess.Popen[str]], workload: str) -> list[float]:
    """Each process's time divided by that of the first processes, which are untraced."""
    rounds, bases = [], []
    for _ in range(ROUNDS):
        times = {it: ask(it, workload) for it in random.sample(processes, len(processes))}
        bases.append(statistics.mean(times[it] for it in processes[:COPIES]))
        rounds.append([times[it] / bases[-1] for it in processes])
    print(f"{workload}: {statistics.median(bases) / KERNELS * 1e6:.2f} us a kernel untraced")
    return [statistics.median(own) for own in zip(*rounds, strict=True)]


def main() -> None:
    pipe, ways = subprocess.PIPE, [way for way in WAYS for _ in range(COPIES)]
    commands = ([sys.executable, __file__, way] for way in ways)
    processes = [subprocess.Popen(it, stdin=pipe, stdout=pipe, text=True) for it in commands]
    for process in processes:
        ask(process, WORKLOADS[0])
        os.sched_setaffinity(process.pid, [max(os.sched_getaffinity(0))])
    before = {workload: relative_times(processes, workload) for workload in WORKLOADS}
    for process in processes:
        ask(process, "use")
    for workload in WORKLOADS:
        after = relative_times(processes, workload)
        ratios = [now / then for now, then in zip(after, before[workload], strict=True)]
        for way in WAYS:
            own = sorted(ratio for ratio, its in zip(ratios, ways, strict=True) if its == way)
            print(f"  after {way:26}", *(f"{ratio:.3f}" for ratio in own))
    for process in processes:
        process.kill()


if __name__ == "__main__":
    if len(sys.argv) > 1:
        serve(sys.argv[1])
    else:
        main()
