"""Times `cuscope import` and `cuscope report` against HolisticTraceAnalysis on one JSON trace.

    pip install HolisticTraceAnalysis==0.5.0 'pandas<3'
    python benches/hta.py target/release/cuscope trace.json.gz [--megabytes 500]

Each time is the minimum over the rounds. HolisticTraceAnalysis's times exclude Python's imports.
"""

import argparse
import gzip
import json
import os
import shutil
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import NamedTuple

HTA = """
import logging, os, sys, time
from hta.trace_analysis import TraceAnalysis
logging.disable()
wall, cpu = time.perf_counter(), sum(os.times()[:4])
analysis = TraceAnalysis(trace_dir=sys.argv[1], include_last_profiler_step=True)
analysis.get_temporal_breakdown(visualize=False)
print(time.perf_counter() - wall, sum(os.times()[:4]) - cpu)
"""
IDS = ("correlation", "External id", "Python id", "Python parent id", "Sequence number")


class Cost(NamedTuple):
    wall: float
    cpu: float
    mebibytes: float


def lengthen(trace: Path, longer: Path, megabytes: int) -> None:
    """Writes the trace's events again and again, each time later and with new ids."""
    with gzip.open(trace) if trace.suffix == ".gz" else trace.open("rb") as file:
        header = json.load(file)
    events = header.pop("traceEvents")
    timed = [event for event in events if event["ph"] != "M"]
    times = [event["ts"] for event in timed]
    period = int(max(times) - min(times)) + 100_000
    with longer.open("w") as out:
        out.write(json.dumps(header)[:-1] + ', "traceEvents": [\n')
        out.write(",\n".join(json.dumps(event) for event in events))
        while out.tell() < megabytes * 10**6:
            for event in timed:
                event["ts"] += period
                for holder, key in [(event, "id"), *((event.get("args", {}), key) for key in IDS)]:
                    if holder.get(key) is not None:
                        holder[key] += 10**7
                out.write(",\n" + json.dumps(event))
        out.write("\n]}\n")


def run(*command: str | Path) -> tuple[Cost, str]:
    """The cost and the output of a command."""
    environment = {**os.environ, "HTA_DISABLE_NS_ROUNDING": "1"}
    with tempfile.TemporaryFile("w+") as output:
        began = time.perf_counter()
        child = subprocess.Popen(command, stdout=output, stderr=output, env=environment)
        _, status, usage = os.wait4(child.pid, 0)
        wall = time.perf_counter() - began
        output.seek(0)
        if status != 0:
            sys.exit(output.read())
        return Cost(wall, usage.ru_utime + usage.ru_stime, usage.ru_maxrss / 1024), output.read()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cuscope", type=Path)
    parser.add_argument("trace", type=Path)
    parser.add_argument("--megabytes", type=int, help="repeat the trace's events up to this size")
    parser.add_argument("--rounds", type=int, default=3)
    args = parser.parse_args()

    with tempfile.TemporaryDirectory() as folder:
        traces, dataset = Path(folder, "traces"), Path(folder, "dataset")
        traces.mkdir()
        if not args.megabytes:
            shutil.copy(args.trace, traces)
        # A child's peak memory is at least its parent's, so the parent must stay small.
        elif os.fork() == 0:
            lengthen(args.trace, traces / "trace.json", args.megabytes)
            os._exit(0)
        else:
            os.wait()
        theirs, both, direct = [], [], []
        for _ in range(args.rounds):
            whole, output = run(sys.executable, "-c", HTA, traces)
            wall, cpu = map(float, output.split()[-2:])
            theirs.append(Cost(wall, cpu, whole.mebibytes))
            a, _ = run(args.cuscope, "import", traces, "-o", dataset)
            b, _ = run(args.cuscope, "report", dataset)
            both.append(Cost(a.wall + b.wall, a.cpu + b.cpu, max(a.mebibytes, b.mebibytes)))
            direct.append(run(args.cuscope, "report", traces)[0])
            shutil.rmtree(dataset)

    print(f"{'':24}{'wall s':>16}{'CPU s':>16}{'MiB':>16}   targets: 15x in time, 5x in memory")
    base = [min(figures) for figures in zip(*theirs, strict=True)]
    rows = {"HolisticTraceAnalysis": theirs, "import, then report": both, "report alone": direct}
    for label, costs in rows.items():
        least = [min(figures) for figures in zip(*costs, strict=True)]
        cells = (
            f"{ours:9.4g}{their / ours:6.1f}x" for ours, their in zip(least, base, strict=True)
        )
        print(f"{label:24}" + "".join(cells))


if __name__ == "__main__":
    main()
