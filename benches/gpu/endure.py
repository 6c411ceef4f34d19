#!/usr/bin/env python3
"""Checks on a real GPU that recordings survive, and measures what they cost beyond time per launch.

It needs nvcc and pyarrow, prints what it finds, and exits with 1 if a check fails.
"""

import argparse
import os
import signal
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

from compare import Runner, build, descendants
from pyarrow import parquet

PIPE = subprocess.PIPE


def rows(trace: Path, table: str) -> list[dict[str, Any]]:
    files = trace.glob(f"{table}/*.parquet")
    return [row for file in files for row in parquet.read_table(file).to_pylist()]


def kernels(trace: Path) -> int:
    return sum(parquet.read_metadata(file).num_rows for file in trace.glob("kernels/*.parquet"))


def losses(trace: Path) -> list[tuple[str, int]]:
    return [(row["cause"], row["count"]) for row in rows(trace, "losses")]


def resident_mib(pid: int) -> float:
    pages = int(Path(f"/proc/{pid}/statm").read_text().split()[1])
    return pages * os.sysconf("SC_PAGESIZE") / 2**20


class Harness:
    """The checks. They run the programs in `folder`, and note whether any has failed."""

    def __init__(self, folder: Path, cuscope: str, seconds: float) -> None:
        self.folder, self.cuscope, self.seconds, self.failed = folder, cuscope, seconds, False

    def verdict(self, passed: bool, finding: str) -> None:
        self.failed |= not passed
        print("ok  " if passed else "FAIL", finding, flush=True)

    def start(self, wrapper: list[str], command: str) -> subprocess.Popen[str]:
        whole = [*wrapper, *f"./{command}".split()]
        return subprocess.Popen(
            whole, cwd=self.folder, stdin=PIPE, stdout=PIPE, stderr=PIPE, text=True, process_group=0
        )

    def record(self, command: str, *flags: str) -> tuple[subprocess.Popen[str], Path]:
        trace = Path(tempfile.mkdtemp(dir=self.folder))
        return self.start([self.cuscope, "record", "-o", str(trace), *flags, "--"], command), trace

    def floor(self, command: str) -> subprocess.Popen[str]:
        return self.start(["env", f"CUDA_INJECTION64_PATH={self.folder}/floor.so"], command)

    def endings(self) -> None:
        """How much finished work is missing after each abnormal exit, with a GPU that stays busy."""
        statuses = {"_exit": 0, "abort": -6, "trap": 1, "2": -2, "15": -15, "9": -9}
        for microseconds in (1000, 8):
            for ending, status in statuses.items():
                recorder, trace = self.record(f"busy {microseconds} {ending}")
                finished, seconds = map(float, recorder.communicate()[0].split())
                missing = max(0, finished - kernels(trace)) * seconds / finished
                ends = [(row["ending"], row["code"]) for row in rows(trace, "process_ends")]
                self.verdict(
                    missing < 1 and recorder.returncode == status,
                    f"{ending:5} at {finished / seconds:6.0f} kernels/s: {missing:.3f} s missing, "
                    f"{ends}, {losses(trace)}",
                )

    def interruptions(self) -> None:
        """SIGTERM from outside, while the program launches kernels as fast as it can."""
        found = []
        for _ in range(8):
            recorder, trace = self.record("storm launches 1")
            storm = Runner("storm", recorder)
            storm.ask(0.1)
            storm.answer()
            storm.ask(10)
            time.sleep(0.1)
            recorder.terminate()
            found.append((recorder.wait(), losses(trace)))
        whole = found.count((-signal.SIGTERM, []))
        self.verdict(whole == len(found), f"SIGTERM amid launches: {whole} of {len(found)} whole")

    def hangs(self) -> None:
        """Each of the three ways to get a hung kernel into the trace."""
        for way in ("Ctrl-C", "snapshot", "time-out"):
            flags = ["--hang-timeout=1s"] if way == "time-out" else []
            recorder, trace = self.record("busy 8 hang", *flags)
            assert recorder.stdout
            finished = int(recorder.stdout.readline().split()[0])
            if way == "snapshot":
                subprocess.run([self.cuscope, "ctl", "snapshot", trace], check=True)
            time.sleep(1.6 if flags else 0.1)
            os.killpg(recorder.pid, signal.SIGINT if way == "Ctrl-C" else signal.SIGKILL)
            recorder.communicate()
            subprocess.run([self.cuscope, "collect", trace], check=True)
            names = [(row["name"], bool(row["launch_ns"])) for row in rows(trace, "unfinished")]
            passed = names == [("stuck()", True)] and kernels(trace) == finished
            self.verdict(passed, f"{way}: {names}, {kernels(trace)} of {finished} before it")

    def switches(self) -> None:
        """Starts and stops under a replaying graph, and under eight launching threads."""
        for command, times in (("storm graphs 1", 100), ("storm launches 8", 10)):
            recorder, trace = self.record(command)
            storm = Runner(command, recorder)
            storm.ask(0.1)
            storm.answer()
            for _ in range(times):
                storm.ask(0.11)
                for order in ("stop", "start"):
                    subprocess.run([self.cuscope, "ctl", order, trace], check=True, stderr=PIPE)
                storm.answer()
            recorder.communicate()
            lost = losses(trace), len(rows(trace, "unfinished"))
            passed = recorder.returncode == 0 and lost == ([], 0)
            self.verdict(passed, f"{command}, {times} stops: {kernels(trace)} kernels, lost {lost}")

    def hold(self, command: str, seconds: float) -> None:
        floor = Runner("floor", self.floor(command))
        floor.ask(2)
        floor.answer()
        base = resident_mib(floor.process.pid)
        floor.process.communicate()

        recorder, trace = self.record(command)
        storm, launched, grown = Runner(command, recorder), 0, []
        for _ in range(6):
            storm.ask(seconds / 6)
            launched += storm.answer()[0]
            grown.append(round(max(map(resident_mib, descendants(recorder.pid))) - base))
        own, last_kernel = resident_mib(recorder.pid), time.perf_counter()
        recorder.communicate()
        self.verdict(
            kernels(trace) == launched and max(grown) < 64,
            f"{command}: {launched / seconds:.0f} kernels/s for {seconds:.0f} s, "
            f"{launched - kernels(trace)} missing; MiB over the floor {grown}, recorder {own:.0f} MiB; "
            f"ready {time.perf_counter() - last_kernel:.2f} s after the last kernel",
        )

    def rate(self) -> None:
        """At the GPU's highest launch rate, nothing is lost and memory does not grow."""
        self.hold("storm graphs 2", self.seconds)

    def threads(self) -> None:
        """Like `rate`, with 64 launching threads."""
        self.hold("storm launches 64", self.seconds / 6)

    def startup(self) -> None:
        """What recording adds to a program that does almost nothing."""
        command = "storm launches 1"
        starters: dict[str, Callable[[], subprocess.Popen[str]]] = {
            "untraced": lambda: self.start([], command),
            "floor": lambda: self.floor(command),
            "cuscope": lambda: self.record(command)[0],
        }
        first: dict[str, list[float]] = {name: [] for name in starters}
        last: dict[str, list[float]] = {name: [] for name in starters}
        for _ in range(5):
            for name, starter in starters.items():
                began = time.perf_counter()
                storm = Runner(name, starter())
                storm.ask(0)
                storm.answer()
                first[name].append(time.perf_counter() - began)
                storm.process.communicate()
                last[name].append(time.perf_counter() - began - first[name][-1])
        start, end = (
            {k: round(statistics.median(v), 3) for k, v in it.items()} for it in (first, last)
        )
        passed = start["cuscope"] - start["untraced"] < 0.3 and end["cuscope"] - end["untraced"] < 1
        self.verdict(passed, f"seconds to start {start}, and to end {end}")


def main() -> None:
    checks = ["endings", "interruptions", "hangs", "switches", "rate", "threads", "startup"]
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--checks", nargs="+", choices=checks, default=checks)
    parser.add_argument("--cuscope", default="cuscope", help="the executable, or its absolute path")
    parser.add_argument("--seconds", type=float, default=60, help="how long to hold the top rate")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as name:
        build(Path(name), "storm", "busy")
        harness = Harness(Path(name), options.cuscope, options.seconds)
        for check in options.checks:
            getattr(harness, check)()
    sys.exit(harness.failed)


if __name__ == "__main__":
    main()
