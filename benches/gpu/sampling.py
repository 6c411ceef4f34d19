#!/usr/bin/env python3
"""Measures what `record --sample` costs a steady job, on a machine with a GPU and pyarrow.

The job runs once, under plain recording. The sampler works from another process anyway, so one is
started and stopped beside it in turns, and the job's kernels a second are compared between turns.
With no job, one sampler stays on for `--hold` seconds, in which it must leave no gap.
"""

import argparse
import bisect
import json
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


def launches(cuscope: str, trace: Path) -> int:
    """How many kernels a live recording has so far."""
    report = [cuscope, "report", str(trace), "--view", "kernels", "--format", "json"]
    rows = json.loads(subprocess.run(report, capture_output=True).stdout or "[]")
    return sum(row["count"] for row in rows)


def cost(record: list[str], folder: Path, args: argparse.Namespace) -> bool:
    job = subprocess.Popen([*record, folder / "job", "--", *args.job])
    while job.poll() is None and launches(args.cuscope, folder / "job") < args.warm_up:
        time.sleep(0.5)
    turns = [turn([], args.seconds)]
    for index in range(args.rounds):
        turns.append(turn([*record, f"{folder}/{index}", "--sample", "--"], args.seconds))
        turns.append(turn([], args.seconds))
    job.send_signal(signal.SIGTERM)
    job.wait()
    kernels = pyarrow.parquet.read_table(folder / "job" / "kernels", columns=["start_ns"])

    starts = sorted(kernels["start_ns"].to_pylist())
    rates = [(bisect.bisect(starts, b) - bisect.bisect(starts, a)) / (b - a) for a, b in turns]
    # Each sampled turn is compared with the unsampled turns before and after it.
    ratios = [(rates[at - 1] + rates[at + 1]) / 2 / rates[at] for at in range(1, len(rates), 2)]
    low, median, high = statistics.quantiles(ratios)
    print("kernels a second:", " ".join(f"{rate * 1e9:.0f}" for rate in rates))
    print(f"time with --sample, against plain recording: {median:.3f} ({low:.3f}-{high:.3f})")
    return median < 1.02


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--cuscope", default="cuscope", help="the executable")
    parser.add_argument("--warm-up", type=int, default=3000, help="kernels until the job is steady")
    parser.add_argument("--rounds", type=int, default=10)
    parser.add_argument("--seconds", type=float, default=0.5, help="the length of a turn")
    parser.add_argument("--hold", type=float, default=60)
    parser.add_argument("job", nargs="*", help="a command that outlasts all the turns")
    args = parser.parse_args()

    record = [args.cuscope, "record", "--quiet", "-o"]
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        sys.exit(not (cost(record, folder, args) if args.job else hold(record, folder, args.hold)))


if __name__ == "__main__":
    main()
