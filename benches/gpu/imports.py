#!/usr/bin/env python3
"""Checks the reports on fresh traces of JAX's profiler and of torch.profiler: `imports.py FOLDER`."""

import argparse
import gzip
import json
import os
import subprocess
import sys
from pathlib import Path
from typing import Any

from profiled import JAX_STEPS, WINDOW_STEPS, WINDOWS

JOB = Path(__file__).with_name("profiled.py")


def check(what: str, found: Any, expected: Any) -> bool:
    print(f"{what:34} {found!s:>14} {'ok' if found == expected else f'FAIL, expected {expected}'}")
    return bool(found == expected)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="where the traces are left")
    parser.add_argument("--cuscope", default="cuscope", help="the executable")
    args = parser.parse_args()

    def rows(job: str, view: str) -> Any:
        flags = ["--view", view, "--top", "0", "--format", "json"]
        return json.loads(
            subprocess.check_output([args.cuscope, "report", args.folder / job, *flags])
        )

    environment = {**os.environ, "XLA_PYTHON_CLIENT_PREALLOCATE": "false"}
    jobs = [
        subprocess.Popen(
            [sys.executable, JOB, job, args.folder / job], stdout=subprocess.PIPE, env=environment
        )
        for job in ["jax", "torch"]
    ]
    _, peak_bytes = [job.communicate(timeout=100)[0] for job in jobs]

    (file,) = args.folder.glob("jax/plugins/profile/*/*.trace.json.gz")
    events = json.loads(gzip.decompress(file.read_bytes()))["traceEvents"]
    kernels = sum("kernel_details" in event.get("args", {}) for event in events)
    ranges = {row["name"]: row["gpu_operations"] for row in rows("jax", "ranges")}
    (gpu,) = rows("torch", "utilization")
    peak = max(row["peak_bytes"] for row in rows("torch", "memory"))
    verdicts = [
        check("JAX: kernels", sum(row["count"] for row in rows("jax", "kernels")), kernels),
        check("JAX: steps", len(rows("jax", "steps")), JAX_STEPS),
        check("JAX: its module has its kernels", ranges.get("jit_update", 0) >= kernels, True),
        check("windows: steps", len(rows("torch", "steps")), WINDOWS * WINDOW_STEPS),
        check("windows: busy while traced", gpu["busy_share"] > 0.7, True),
        check("windows: peak bytes", peak, int(peak_bytes)),
    ]
    sys.exit(not all(verdicts))


if __name__ == "__main__":
    main()
