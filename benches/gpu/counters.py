#!/usr/bin/env python3
"""Compares `cuscope counters` with Nsight Compute, on a machine with a GPU and `ncu`.

Both measure the same metrics of the probe's copy, FMA loop and tensor-core loop, in turns.
It fails if a count differs by over 1%, a percentage by over 3 points, or cuscope takes longer.
"""

import argparse
import csv
import json
import statistics
import subprocess
import sys
import time
from pathlib import Path

METRICS = [
    "gpu__compute_memory_throughput.avg.pct_of_peak_sustained_elapsed",
    "lts__throughput.avg.pct_of_peak_sustained_elapsed",
    "sm__throughput.avg.pct_of_peak_sustained_elapsed",
    "sm__inst_executed_pipe_tensor.avg.pct_of_peak_sustained_active",
    "dram__bytes_read.sum",
    "dram__bytes_write.sum",
    "smsp__inst_executed.sum",
    "sm__inst_executed_pipe_tensor.sum",
]
NCU = "ncu --clock-control none --cache-control none --print-units base --csv"
# A kernel that touches no memory still moves a few kilobytes, and the amount varies between runs.
NOISE_BYTES = 1 << 20

Values = dict[tuple[str, str], float]


def timed(command: list[str]) -> tuple[float, list[str]]:
    start = time.monotonic()
    done = subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True)
    return time.monotonic() - start, done.stdout.splitlines()


def read_cuscope(lines: list[str]) -> Values:
    start = next(index for index, line in enumerate(lines) if line.startswith("["))
    rows = json.loads("".join(lines[start:]))
    return {(row["name"].split("(")[0], row["hardware_name"]): row["mean"] for row in rows}


def read_ncu(lines: list[str]) -> Values:
    values = {}
    for row in csv.DictReader(line for line in lines if line.startswith('"')):
        key = (row["Kernel Name"].split("(")[0], row["Metric Name"])
        values[key] = float(row["Metric Value"].replace(",", ""))
    return values


def agree(metric: str, ours: float, theirs: float) -> bool:
    if "pct" in metric:
        return abs(ours - theirs) <= 3
    return abs(ours - theirs) <= max(0.01 * theirs, NOISE_BYTES if "bytes" in metric else 0)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("bundle", type=Path, help="the folder that `cargo xtask bundle` made")
    parser.add_argument("--rounds", type=int, default=3)
    args = parser.parse_args()

    work = [f"{args.bundle}/cupti-probe", "counters", "--workload", "known"]
    metrics = ["--metrics", ",".join(METRICS)]
    cuscope = [f"{args.bundle}/cuscope", "counters", *metrics, "--format", "json", "--", *work]
    ncu = [*NCU.split(), *metrics, *work]
    rounds = [(timed(cuscope), timed(ncu)) for _ in range(args.rounds)]

    ours, theirs = read_cuscope(rounds[-1][0][1]), read_ncu(rounds[-1][1][1])
    good = len(theirs) == 3 * len(METRICS)
    print(f"{'kernel':12}{'metric':66}{'cuscope':>16}{'ncu':>16}")
    for (kernel, metric), value in theirs.items():
        found = ours[kernel, metric]
        mark = "" if agree(metric, found, value) else "  differs"
        good &= not mark
        print(f"{kernel:12}{metric:66}{found:16.2f}{value:16.2f}{mark}")
    seconds = [statistics.median(turns[tool][0] for turns in rounds) for tool in (0, 1)]
    print(f"{'seconds, start to end':78}{seconds[0]:16.2f}{seconds[1]:16.2f}")
    sys.exit(0 if good and seconds[0] <= seconds[1] else 1)


if __name__ == "__main__":
    main()
