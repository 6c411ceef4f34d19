#!/usr/bin/env python3
"""Measures what tracers cost, on a machine with a GPU, nvcc and PyTorch.

Each workload is started once under every tracer, all pinned to the same cores. The copies then
take short turns in shuffled order, and each turn is compared with the others of its round.
"""

import argparse
import contextlib
import os
import random
import shutil
import signal
import statistics
import subprocess
import sys
import tempfile
from dataclasses import dataclass, field
from pathlib import Path

HERE = Path(__file__).resolve().parent
WORKLOADS = ["storm-1", "storm-8", "graphs", "decode", "train"]
IN_PYTHON = ["torch.profiler", "proton"]
NSYS = "profile -t cuda,nvtx -s none --cpuctxsw=none --cuda-graph-trace=node -o"


@dataclass
class Runner:
    """One workload, running under one tracer."""

    tracer: str
    process: subprocess.Popen[str]
    seconds_per_unit: list[float] = field(default_factory=list)

    def ask(self, turn: float | str) -> None:
        """Begin a turn. `turn` is its length in seconds, or a command that the workload knows."""
        assert self.process.stdin
        print(turn, file=self.process.stdin, flush=True)

    def answer(self) -> tuple[int, float]:
        """Wait for the turn to end, and give its units of work and its seconds."""
        assert self.process.stdout
        for line in self.process.stdout:
            if line.startswith("turn "):
                _, units, seconds = line.split()
                return int(units), float(seconds)
        sys.exit(f"the workload ended early under {self.tracer}")


def build(folder: Path, *programs: str) -> None:
    """Compile the floor and the named programs into `folder`."""
    nvcc = shutil.which("nvcc") or sys.exit("nvcc is not on the PATH")
    cupti = Path(nvcc).resolve().parent.parent / "extras" / "CUPTI"
    floor = ["-shared", "-cudart=none", "-Xcompiler=-fPIC", "-lcupti", "-o", f"{folder}/floor.so"]
    floor += [f"-I{cupti}/include", f"-L{cupti}/lib64", f"-Xlinker=-rpath={cupti}/lib64"]
    jobs = [[f"{HERE}/{name}.cu", "-arch=native", "-o", f"{folder}/{name}"] for name in programs]
    builds = [
        subprocess.Popen([nvcc, "-O2", *job]) for job in [*jobs, [f"{HERE}/floor.cpp", *floor]]
    ]
    if any(build.wait() for build in builds):
        sys.exit("the workloads did not compile")


def workload_command(workload: str, folder: Path) -> list[str]:
    if workload == "graphs":
        return [f"{folder}/storm", "graphs", "1"]
    if workload.startswith("storm-"):
        return [f"{folder}/storm", "launches", workload.removeprefix("storm-")]
    return [sys.executable, f"{HERE}/{workload}.py"]


def tracer_command(
    tracer: str, folder: Path, output: str, options: argparse.Namespace
) -> list[str]:
    """What goes in front of the workload's command."""
    name, *flags = tracer.split()
    record = [options.cuscope, "record", "--quiet", "-o", output, *flags, "--"]
    floor = ["env", f"CUDA_INJECTION64_PATH={folder}/floor.so"]
    commands = {
        "untraced": [],
        "floor": floor,
        "idle-cupti": [*floor, "FLOOR=nothing"],
        "cuscope": record,
        "cuscope-stopped": record,
        "nsys": [options.nsys, *NSYS.split(), f"{output}/report"],
        **{peer: ["env", f"PEER={peer}"] for peer in IN_PYTHON},
    }
    return commands[name]


def time_in_turns(workload: str, folder: Path, options: argparse.Namespace) -> list[Runner]:
    command = workload_command(workload, folder)
    runners, outputs = [], {tracer: tempfile.mkdtemp(dir=folder) for tracer in options.tracers}
    for tracer, output in outputs.items():
        needs_python = tracer in IN_PYTHON or "--torch" in tracer
        if command[0] == sys.executable or not needs_python:
            whole = tracer_command(tracer, folder, output, options) + command
            pipe = subprocess.PIPE
            process = subprocess.Popen(whole, stdin=pipe, stdout=pipe, text=True)
            runners.append(Runner(tracer, process))
    # They start up and warm up side by side, on all cores, and only then are pinned.
    for runner in runners:
        runner.ask(0.2)
    for runner in runners:
        runner.answer()
        pin(runner.process.pid, options.cores)
    for tracer, output in outputs.items():
        if tracer.startswith("cuscope-stopped"):
            stop = [options.cuscope, "ctl", "stop", output]
            subprocess.run(stop, check=True, capture_output=True)
    for _ in range(options.rounds):
        for runner in random.sample(runners, len(runners)):
            runner.ask(options.seconds)
            units, seconds = runner.answer()
            runner.seconds_per_unit.append(seconds / units)
    # Some profilers take longer to write their traces than the turns took. That is not measured.
    for runner in runners:
        for pid in [runner.process.pid, *descendants(runner.process.pid)]:
            with contextlib.suppress(ProcessLookupError):
                os.kill(pid, signal.SIGKILL)
        runner.process.wait()
    return runners


def descendants(pid: int) -> list[int]:
    children = []
    for status in Path("/proc").glob("[0-9]*/status"):
        with contextlib.suppress(OSError):
            if f"\nPPid:\t{pid}\n" in status.read_text():
                children.append(int(status.parent.name))
    return children + [later for child in children for later in descendants(child)]


def pin(pid: int, cores: int) -> None:
    """Confine a process and its descendants, so a recorder shares its workload's cores."""
    chosen = sorted(os.sched_getaffinity(0))[-cores:]
    for process in [pid, *descendants(pid)]:
        for thread in Path(f"/proc/{process}/task").iterdir():
            with contextlib.suppress(ProcessLookupError):
                os.sched_setaffinity(int(thread.name), chosen)


def ratio(times: list[float], base: list[float]) -> str:
    """The median of the rounds' ratios, with their quartiles."""
    low, median, high = statistics.quantiles([a / b for a, b in zip(times, base, strict=True)])
    return f"{median:.3f} ({low:.2f}-{high:.2f})"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--workloads", nargs="+", choices=WORKLOADS, default=WORKLOADS)
    parser.add_argument(
        "--tracers",
        nargs="+",
        default=["untraced", "floor", "cuscope"],
        help="also idle-cupti, cuscope-stopped, torch.profiler, proton, nsys, and 'cuscope FLAGS'",
    )
    parser.add_argument("--cuscope", default="cuscope", help="the executable")
    parser.add_argument("--nsys", default="nsys", help="the executable")
    parser.add_argument("--starts", type=int, default=3, help="fresh processes per tracer")
    parser.add_argument("--rounds", type=int, default=8, help="turns per process")
    parser.add_argument("--seconds", type=float, default=0.5, help="the length of a turn")
    parser.add_argument("--cores", type=int, default=4)
    options = parser.parse_args()
    random.seed(0)

    with tempfile.TemporaryDirectory() as name:
        build(Path(name), "storm")
        for workload in options.workloads:
            times: dict[str, list[float]] = {}
            for _ in range(options.starts):
                for runner in time_in_turns(workload, Path(name), options):
                    times.setdefault(runner.tracer, []).extend(runner.seconds_per_unit)
            bases = [base for base in ("untraced", "idle-cupti", "floor") if base in times]
            print(f"\n{workload:32}{'us/unit':>10}", *(f"{'/ ' + base:>18}" for base in bases))
            for tracer, own in times.items():
                ratios = (f"{ratio(own, times[base]):>18}" for base in bases)
                print(f"{tracer:32}{statistics.median(own) * 1e6:10.2f}", *ratios, flush=True)


if __name__ == "__main__":
    main()
