#!/usr/bin/env python3
"""Times the Python package: a million rows into pandas, and a range that nobody records.

It needs the wheel and pandas installed. Give it a dataset to measure that one's kernels.
"""

import json
import random
import statistics
import sys
import tempfile
import time
import timeit
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import cuscope

KERNELS = 1_000_000
RUNS = 5


def write_trace(path: Path) -> None:
    """A trace like torch.profiler's: each kernel has an operator, a launch and a long name."""
    rng = random.Random(1)
    names = [f"void kernel<{number}, {'at::native::Functor, ' * 20}>()" for number in range(200)]
    with path.open("w") as file:
        file.write('{"baseTimeNanoseconds": 1790000000000000000, "traceEvents": [\n')
        for serial in range(1, KERNELS + 1):
            now, name, host = 20 * serial, serial % len(names), {"pid": 1, "tid": 1}
            shape = {"grid": [1 + name, 2, 1], "block": [128, 1, 1], "registers per thread": 32}
            args = {"correlation": serial, "device": 0, "context": 1, "stream": 7, **shape}
            events: list[dict[str, object]] = [
                {"cat": "cpu_op", "name": f"aten::op{name}", "ts": now, "dur": 9, **host},
                {"cat": "cuda_driver", "name": "cuLaunchKernel", "ts": now + 1, "dur": 4, **host},
                {"cat": "kernel", "name": names[name], "ts": now + 6, "dur": rng.uniform(1, 12)},
            ]
            events[1]["args"], events[2]["args"] = {"correlation": serial}, args
            file.write(",\n".join(json.dumps({"ph": "X", **event}) for event in events))
            file.write(",\n" if serial < KERNELS else "]}")


def median_seconds(work: Callable[[], object]) -> float:
    def once() -> float:
        began, _kept = time.perf_counter(), work()
        return time.perf_counter() - began

    return statistics.median(once() for _ in range(RUNS))


def to_pandas(dataset: Path, name: str) -> Any:
    return cuscope.open(dataset).table(name).to_pandas()


def measure(dataset: Path) -> bool:
    is_met = True
    for name in ["kernels", "api_calls", "ranges", "range_paths"]:
        rows, columns = to_pandas(dataset, name).shape
        seconds = median_seconds(partial(to_pandas, dataset, name))
        is_met &= seconds <= max(1, rows / 1e6)
        print(f"{name}, {rows:,} rows of {columns} columns, from disk to pandas: {seconds:.2f} s")
    return is_met


def time_ranges() -> None:
    def bare() -> None:
        pass

    def block() -> None:
        with cuscope.range("step", batch=32):
            pass

    calls = {"bare": bare, "around a block": block, "as a decorator": cuscope.range("step")(bare)}
    ns = {name: min(timeit.repeat(it, number=100_000)) * 1e4 for name, it in calls.items()}
    for name in ["around a block", "as a decorator"]:
        print(f"a range that nobody records, {name}: {ns[name] - ns['bare']:.0f} ns")


def main() -> None:
    time_ranges()
    with tempfile.TemporaryDirectory() as folder:
        dataset = Path(sys.argv[1]) if len(sys.argv) > 1 else Path(folder, "trace")
        if not dataset.exists():
            write_trace(Path(folder, "trace.json"))
            cuscope.open(Path(folder, "trace.json")).save(dataset)
        is_met = measure(dataset)
    print(f"target ≤ 1 s for a million rows: {'met' if is_met else 'MISSED'}")


if __name__ == "__main__":
    main()
