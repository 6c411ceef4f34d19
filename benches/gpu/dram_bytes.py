#!/usr/bin/env python3
"""Checks that `record --sample` gives DRAM bytes within 3% of the truth, on a machine with a GPU.

CUSCOPE_CUPTI chooses the CUPTI. It needs pyarrow.
"""

import argparse
import re
import subprocess
import sys
import tempfile
from collections import defaultdict
from pathlib import Path

import pyarrow.parquet
from accuracy import table

TOLERANCE = 0.03
COPY_BYTES = 4 << 30
READ, WRITTEN = "dram__bytes_read.sum", "dram__bytes_write.sum"
# Samples cannot attribute bytes to shorter kernels as exactly.
SHORTEST_NS = 80_000


def compare(what: str, found: float | None, truth: float) -> bool:
    passed = found is not None and abs(found / truth - 1) <= TOLERANCE
    measured = "nothing" if found is None else f"{found:,.0f} ({found / truth - 1:+.2%})"
    print(f"{'pass' if passed else 'FAIL'} {what}: measured {measured}, true {truth:,.0f}")
    return passed


def record(bundle: Path, trace: Path, workload: str) -> None:
    job = [f"{bundle}/cupti-probe", "counters", "--workload", workload, "--milliseconds", "500"]
    flags = ["--quiet", "--sample", "-o", str(trace)]
    subprocess.run([f"{bundle}/cuscope", "record", *flags, "--", *job], check=True)


def each_kernel(bundle: Path, trace: Path) -> list[bool]:
    """The efficiency view's bytes for each read of known size."""
    record(bundle, trace, "interleaved")
    report = [f"{bundle}/cuscope", "report", str(trace), "--view", "efficiency", "--format", "json"]
    return [
        compare(
            f"{size[0]} {row['note'] or ''}", row["dram_read_bytes_per_launch"], int(size[1]) << 20
        )
        for row in table(report)
        if (size := re.search(r"read<(\d+)>", row["name"]))
        and row["total_ns"] / row["count"] >= SHORTEST_NS
    ] or [compare("reads of known size", None, 1)]


def totals(bundle: Path, trace: Path) -> list[bool]:
    """The samples' sums from the first copy on, since only the copies move data then."""
    record(bundle, trace, "known")
    kernels = pyarrow.parquet.read_table(trace / "kernels").to_pylist()
    starts = [row["start_ns"] for row in kernels if row["name"].startswith("copy")]
    first, last = min(starts), max(row["start_ns"] + row["duration_ns"] for row in kernels)
    sums: dict[str, float] = defaultdict(float)
    columns = ["start_ns", "duration_ns", "metric", "value"]
    for row in pyarrow.parquet.read_table(trace / "counter_samples", columns=columns).to_pylist():
        if first - row["duration_ns"] <= row["start_ns"] <= last:
            sums[row["metric"]] += row["value"]
    truth = len(starts) * COPY_BYTES
    return [compare(f"{len(starts)} copies, {it}", sums.get(it), truth) for it in (READ, WRITTEN)]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("bundle", type=Path, help="the folder that `cargo xtask bundle` made")
    bundle = parser.parse_args().bundle
    # This prints CUPTI's version and path, and the raw counters that the bytes are computed from.
    probe = subprocess.run([f"{bundle}/cupti-probe", "counters", "--only", "DRAM shares"])
    with tempfile.TemporaryDirectory() as folder:
        results = each_kernel(bundle, Path(folder, "reads")) + totals(
            bundle, Path(folder, "copies")
        )
    sys.exit(probe.returncode != 0 or not all(results))


if __name__ == "__main__":
    main()
