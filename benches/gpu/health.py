#!/usr/bin/env python3
"""Checks the records of GPU health against nvidia-smi and NVML's energy counter.

It records a loop of large bf16 matmuls, which holds a data-centre GPU at its power cap, and a light
loop. Neither may get a `throttled` finding. It needs PyTorch and pyarrow, and changes no setting.
"""

import argparse
import bisect
import ctypes
import itertools
import json
import os
import shutil
import signal
import statistics
import subprocess
import sys
import time
from datetime import datetime
from pathlib import Path
from typing import Any

import pyarrow.parquet

Row = dict[str, Any]
# Times and values.
Series = list[tuple[int, float]]

JOB = """
import sys, time, torch
size, seconds = int(sys.argv[1]), float(sys.argv[2])
a = torch.randn(size, size, device="cuda", dtype=torch.bfloat16)
(a @ a).sum().item()
step, until = 0, time.monotonic() + seconds
while time.monotonic() < until:
    with torch.cuda.nvtx.range(f"step {step}"):
        for _ in range(20):
            a @ a
        torch.cuda.synchronize()
        if size < 1024:
            time.sleep(0.01)
    step += 1
"""
# A job's matrix size and seconds.
JOBS = {"heavy": (8192, 6.0), "light": (256, 3.0)}
JOB_LIMIT_S = 25
# A column, nvidia-smi's name for it, its unit there, and how far the medians may differ.
COLUMNS = [
    ("sm_clock_mhz", "clocks.sm", 1, 0.08),
    ("max_sm_clock_mhz", "clocks.max.sm", 1, 0.0),
    ("memory_clock_mhz", "clocks.mem", 1, 0.01),
    ("watts", "power.draw", 1, 0.08),
    ("limit_watts", "enforced.power.limit", 1, 0.001),
    ("celsius", "temperature.gpu", 1, 0.08),
    ("memory_used_bytes", "memory.used", 2**20, 0.05),
]
POWER_CAP = 4


class EnergyCounters:
    """Reads every GPU's energy counter, with no code of cuscope's."""

    def __init__(self) -> None:
        self.nvml = ctypes.CDLL(os.environ.get("CUSCOPE_NVML", "libnvidia-ml.so.1"))
        self.nvml.nvmlInit_v2()
        query = ["nvidia-smi", "--query-gpu=uuid", "--format=csv,noheader"]
        self.handles = {}
        for uuid in subprocess.check_output(query, text=True, timeout=10).split():
            self.handles[uuid] = handle = ctypes.c_void_p()
            self.nvml.nvmlDeviceGetHandleByUUID(uuid.encode(), ctypes.byref(handle))
        self.joules: dict[str, Series] = {uuid: [] for uuid in self.handles}

    def read(self) -> None:
        for uuid, handle in self.handles.items():
            total = ctypes.c_ulonglong()
            if self.nvml.nvmlDeviceGetTotalEnergyConsumption(handle, ctypes.byref(total)) == 0:
                self.joules[uuid].append((time.time_ns(), total.value / 1e3))


def value_at(series: Series, time_ns: int) -> float:
    after = min(max(bisect.bisect(series, (time_ns, 0.0)), 1), len(series) - 1)
    (from_ns, first), (to_ns, second) = series[after - 1 : after + 1]
    return first + (second - first) * (time_ns - from_ns) / (to_ns - from_ns)


def record(cuscope: str, trace: Path, counters: EnergyCounters) -> list[list[str]]:
    """Records the job of that name, and gives nvidia-smi's rows from the same time."""
    fields = ["timestamp", "uuid", "clocks_throttle_reasons.active", *(it[1] for it in COLUMNS)]
    query = ["nvidia-smi", f"--query-gpu={','.join(fields)}", "--format=csv,noheader,nounits"]
    job = [sys.executable, "-c", JOB, *map(str, JOBS[trace.name])]
    shutil.rmtree(trace, ignore_errors=True)
    log = trace.with_suffix(".csv")
    with log.open("w") as out:
        smi = subprocess.Popen([*query, "-lms", "100"], stdout=out)
    command = [cuscope, "record", "--quiet", "-o", str(trace), "--", *job]
    recorder = subprocess.Popen(command, start_new_session=True)
    try:
        deadline = time.monotonic() + JOB_LIMIT_S
        while recorder.poll() is None and time.monotonic() < deadline:
            counters.read()
            time.sleep(0.05)
    finally:
        smi.send_signal(signal.SIGINT)
        if recorder.poll() is None:
            os.killpg(recorder.pid, signal.SIGKILL)
    smi.wait(5)
    if recorder.wait(5) != 0:
        sys.exit(f"the {trace.name} job failed, or took over {JOB_LIMIT_S} s")
    rows = [line.split(", ") for line in log.read_text().splitlines()]
    return [row for row in rows if len(row) == len(fields)]


def report(cuscope: str, trace: Path, *flags: str) -> str:
    return subprocess.check_output([cuscope, "report", str(trace), *flags], text=True, timeout=10)


def check(what: str, ours: float | None, theirs: float | None, tolerance: float) -> bool:
    if ours is None or theirs is None:
        agrees = ours is None and theirs is None
    else:
        agrees = abs(ours - theirs) <= tolerance
    shown = ["none" if it is None else f"{it:.6g}" for it in (ours, theirs)]
    print(f"{'ok' if agrees else 'FAIL':6}{what:32}{shown[0]:>12} against {shown[1]}")
    return agrees


def check_readings(samples: list[Row], smi: list[list[str]]) -> list[bool]:
    verdicts = []
    for index, (column, _, unit, tolerance) in enumerate(COLUMNS, start=3):
        ours = [row[column] for row in samples if row[column] is not None]
        theirs = [float(row[index]) * unit for row in smi if row[index][0].isdigit()]
        medians = [statistics.median(values) if values else None for values in (ours, theirs)]
        verdicts.append(check(column, medians[0], medians[1], tolerance * (medians[1] or 0)))
    masks = [[row["throttle_mask"] or 0 for row in samples], [int(row[2], 16) for row in smi]]
    capped = [statistics.mean(mask & POWER_CAP != 0 for mask in side) for side in masks]
    return [*verdicts, check("share at the power cap", capped[0], capped[1], 0.3)]


def check_trace(cuscope: str, trace: Path, smi: list[list[str]], energy: EnergyCounters) -> bool:
    ranges = pyarrow.parquet.read_table(trace / "ranges").sort_by("start_ns").to_pylist()
    from_ns, to_ns = ranges[0]["start_ns"], ranges[-1]["start_ns"] + ranges[-1]["duration_ns"]
    table = pyarrow.parquet.read_table(trace / "health_samples").sort_by("start_ns")
    samples = [
        row
        for row in table.to_pylist()
        if row["duration_ns"] and from_ns <= row["start_ns"] <= to_ns - row["duration_ns"]
    ]
    if not samples:
        print("FAIL  no health samples during the steps")
        return False
    uuid = samples[0]["uuid"]

    def time_ns(row: list[str]) -> float:
        return datetime.strptime(row[0], "%Y/%m/%d %H:%M:%S.%f").timestamp() * 1e9

    smi = [row for row in smi if row[1] == uuid and from_ns <= time_ns(row) <= to_ns]
    verdicts = check_readings(samples, smi)
    longest_ms = max(row["duration_ns"] for row in samples) / 1e6
    verdicts.append(check("longest interval, ms", longest_ms, 200, 100))
    pairs = itertools.pairwise(samples)
    holes = sum(a["start_ns"] + a["duration_ns"] != b["start_ns"] for a, b in pairs)
    verdicts.append(check("holes between samples", holes, 0, 0))

    def check_joules(what: str, joules: float, from_ns: int, to_ns: int) -> bool:
        counter = energy.joules[uuid]
        used = value_at(counter, to_ns) - value_at(counter, from_ns)
        # The energy counter advances in steps of up to 100 ms, so each end may be off by one step.
        return check(what, joules, used, used * (0.01 + 2e8 / (to_ns - from_ns)))

    last_ns = samples[-1]["start_ns"] + samples[-1]["duration_ns"]
    joules = sum(row["joules"] or 0 for row in samples)
    verdicts.append(check_joules("joules of the samples", joules, samples[0]["start_ns"], last_ns))
    steps = json.loads(report(cuscope, trace, "--view", "steps", "--format", "json"))
    known = [step for step in steps if step.get("joules") is not None]
    verdicts.append(check("share of steps with joules", len(known) / len(steps), 1, 0.25))
    if known:
        joules = sum(step["joules"] for step in known)
        ends = known[0]["start_ns"], known[-1]["start_ns"] + known[-1]["duration_ns"]
        verdicts.append(check_joules("joules of the steps", joules, *ends))
    findings = json.loads(report(cuscope, trace, "--view", "findings", "--format", "json"))
    throttled = sum(finding["kind"] == "throttled" for finding in findings)
    verdicts.append(check("throttled findings", throttled, 0, 0))
    for view in ["findings", "health"]:
        subprocess.run([cuscope, "report", str(trace), "--view", view], timeout=10)
    return all(verdicts)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="where the recordings are left")
    parser.add_argument("--cuscope", default="cuscope", help="the executable")
    args = parser.parse_args()

    args.folder.mkdir(parents=True, exist_ok=True)
    counters = EnergyCounters()
    logs = {name: record(args.cuscope, args.folder / name, counters) for name in JOBS}
    verdicts = []
    for name, smi in logs.items():
        print(f"-- {name}")
        verdicts.append(check_trace(args.cuscope, args.folder / name, smi, counters))
    sys.exit(not all(verdicts))


if __name__ == "__main__":
    main()
