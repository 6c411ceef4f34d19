#!/usr/bin/env python3
"""Measures the accuracy of `report --view efficiency`, on a machine with a GPU.

With no job, its figures are compared with kernels of known traffic. With a job, they are compared
with counters measured by replaying the job's kernels.
"""

import argparse
import json
import re
import subprocess
import tempfile
from pathlib import Path
from typing import Any

Rows = list[dict[str, Any]]
REPLAYED = {
    "dram_read_bytes_per_launch": "dram__bytes_read.sum",
    "dram_write_bytes_per_launch": "dram__bytes_write.sum",
    "sm_active_share": "sm__cycles_active.avg.pct_of_peak_sustained_elapsed",
    "tensor_active_share": "sm__pipe_tensor_cycles_active.avg.pct_of_peak_sustained_elapsed",
}


def table(command: list[str]) -> Rows:
    output = subprocess.check_output(command, text=True)
    rows: Rows = json.loads(output[output.index("[") :])
    return rows


def sampled(cuscope: str, interval: str, job: list[str]) -> Rows:
    with tempfile.TemporaryDirectory() as trace:
        flags = ["--quiet", "-o", trace, "--sample", "--sample-interval", interval]
        subprocess.run([cuscope, "record", *flags, "--", *job], check=True, stdout=subprocess.PIPE)
        return table([cuscope, "report", trace, "--view", "efficiency", "--format", "json"])


def against_truth(bundle: Path) -> None:
    job = f"{bundle}/cupti-probe counters --workload interleaved --milliseconds 1000".split()
    for interval in ("20us", "50us", "100us", "500us"):
        for row in reversed(sampled(f"{bundle}/cuscope", interval, job)):
            if mebibytes := re.search(r"read<(\d+)>", row["name"]):
                truth, found = int(mebibytes[1]) << 20, row["dram_read_bytes_per_launch"]
                error = row["note"]
                if found is not None:
                    doubt = row["dram_read_uncertainty_bytes"]
                    error = f"{found / truth - 1:+.2%}, given as ± {doubt / truth:.2%}"
                print(f"{interval:>6} {row['total_ns'] / row['count'] / 1e3:6.1f} us: {error}")


def against_replay(bundle: Path, job: list[str], skip: int, count: int) -> None:
    cuscope = f"{bundle}/cuscope"
    flags = ["--metrics", ",".join(REPLAYED.values()), f"--skip={skip}", f"--count={count}"]
    replay = table([cuscope, "counters", *flags, "--format", "json", "--", *job])
    means = {(row["name"], row["hardware_name"]): row["mean"] for row in replay}
    print("each pair is sampled/replayed: MB read, MB written, SM %, tensor %")
    for row in sampled(cuscope, "100us", job)[:10]:
        pairs = []
        for key, metric in REPLAYED.items():
            scales = (100, 1) if key.endswith("share") else (1e-6, 1e-6)
            values = zip((row[key], means.get((row["name"], metric))), scales, strict=True)
            pairs.append("/".join("-" if it is None else f"{it * by:.1f}" for it, by in values))
        micros = row["total_ns"] / row["count"] / 1e3
        print(
            f"{micros:6.1f} us",
            *(f"{pair:>12}" for pair in pairs),
            row["verdict"],
            row["name"][:150],
        )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("bundle", type=Path, help="the folder that `cargo xtask bundle` made")
    parser.add_argument(
        "--skip", type=int, default=0, help="the job's launches before it is steady"
    )
    parser.add_argument("--count", type=int, default=100, help="its launches in one step")
    parser.add_argument("job", nargs="*", help="a command that repeats one step")
    args = parser.parse_intermixed_args()
    if args.job:
        against_replay(args.bundle, args.job, args.skip, args.count)
    else:
        against_truth(args.bundle)


if __name__ == "__main__":
    main()
