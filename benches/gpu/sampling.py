#!/usr/bin/env python3
"""Measures what `record --sample` costs a steady job, on a machine with a GPU and pyarrow.

The job runs once, under plain recording. The sampler works from another process anyway, so one is
started and stopped beside it in turns, and the job's kernels a second are compared between turns.
Then one sampler stays on for `--hold` seconds, in which it must leave no gap.
"""

import argparse
import bisect
import signal
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import pyarrow.parquet
from endure import losses, resident_mib


def turn(recorder: list[str], seconds: float) -> tuple[int, int]:
    """When a command under `recorder` began and ended its wait."""
    wait = f"date +%s%N; sleep {seconds}; date +%s%N"
    start, end = subprocess.check_output([*recorder, "sh", "-c", wait]).split()
    return int(start), int(end)


def hold(record: list[str], trace: Path, seconds: float) -> bool:
    recorder = subprocess.Popen([*record, trace, "--sample", "--", "sleep", str(seconds + 0.5)])
    resident = []
    for _ in range(6):
        time.sleep(seconds / 6)
        resident.append(round(resident_mib(recorder.pid)))
    recorder.wait()
    reads = [("metric", "=", "dram__bytes_read.sum")]
    table = pyarrow.parquet.read_table(trace / "counter_samples", filters=reads).sort_by("start_ns")
    starts, lengths = table["start_ns"].to_numpy(), table["duration_ns"].to_numpy()
    gaps = int((starts[1:] - starts[:-1] - lengths[:-1] > 1000).sum())
    size = sum(file.stat().st_size for file in trace.rglob("*.parquet")) / 2**20
    print(f"{len(starts)} samples over {lengths.sum() / 1e9:.1f} s, the longest {lengths.max()} ns")
    print(f"{gaps} gaps, lost {losses(trace)}; {size:.1f} MiB written, {resident} MiB resident")
    return gaps == 0 and not losses(trace) and lengths.sum() > seconds * 1e9


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--cuscope", default="cuscope", help="the executable")
    parser.add_argument("--warm-up", type=float, default=15, help="seconds until the job is steady")
    parser.add_argument("--rounds", type=int, default=10)
    parser.add_argument("--seconds", type=float, default=0.5, help="the length of a turn")
    parser.add_argument("--hold", type=float, default=60)
    parser.add_argument("job", nargs="+", help="a command that outlasts the turns and the hold")
    args = parser.parse_args()

    with tempfile.TemporaryDirectory() as folder:
        record = [args.cuscope, "record", "--quiet", "-o"]
        job = subprocess.Popen([*record, f"{folder}/job", "--", *args.job])
        time.sleep(args.warm_up)
        turns = [turn([], args.seconds)]
        for index in range(args.rounds):
            turns.append(turn([*record, f"{folder}/{index}", "--sample", "--"], args.seconds))
            turns.append(turn([], args.seconds))
        held = hold(record, Path(folder, "held"), args.hold)
        job.send_signal(signal.SIGTERM)
        job.wait()
        kernels = pyarrow.parquet.read_table(Path(folder, "job", "kernels"), columns=["start_ns"])

    starts = sorted(kernels["start_ns"].to_pylist())
    rates = [(bisect.bisect(starts, b) - bisect.bisect(starts, a)) / (b - a) for a, b in turns]
    # Each sampled turn is held against the plain ones on either side of it.
    ratios = [(rates[at - 1] + rates[at + 1]) / 2 / rates[at] for at in range(1, len(rates), 2)]
    low, median, high = statistics.quantiles(ratios)
    print("kernels a second:", " ".join(f"{rate * 1e9:.0f}" for rate in rates))
    print(f"time with --sample, against plain recording: {median:.3f} ({low:.3f}-{high:.3f})")
    sys.exit(0 if held and median < 1.02 else 1)


if __name__ == "__main__":
    main()
