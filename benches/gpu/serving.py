#!/usr/bin/env python3
"""Measures the cost and the accuracy of sampling graph launches: `serving.py FOLDER CHECK…`.

It needs nvcc, pyarrow, PyTorch and transformers, leaves its recordings in FOLDER, and exits with 1 if
a check fails. Speed is only printed.
"""

import argparse
import json
import random
import statistics
import subprocess
import sys
from collections import Counter
from pathlib import Path
from typing import Any

from compare import HERE, Runner, build, pin, ratio, tracer_command
from endure import losses, rows
from pyarrow import parquet

SAMPLED = "cuscope --graph-nodes 2%"
TRACERS = ["untraced", "idle-cupti", "cuscope", SAMPLED, "cuscope --graph-nodes 0.5%"]
TRACERS += ["cuscope --graph-nodes 0%", "cuscope --paused"]
TRACERS += ["cuscope-stopped", "cuscope-stopped --graph-nodes 2%"]
PIPE = subprocess.PIPE


class Harness:
    def __init__(self, options: argparse.Namespace) -> None:
        self.options, self.folder, self.failed = options, options.folder, False

    def verdict(self, passed: bool, finding: str) -> None:
        self.failed |= not passed
        print("ok  " if passed else "FAIL", finding, flush=True)

    def trace(self, name: str, tracer: str) -> Path:
        return Path(self.folder, "-".join([name, *tracer.replace("--", "").split()]))

    def cuscope(self, *arguments: str | Path) -> str:
        command = [self.options.cuscope, *arguments]
        return subprocess.run(command, check=True, stdout=PIPE, text=True).stdout

    def view(self, trace: Path, view: str) -> list[dict[str, Any]]:
        return list(json.loads(self.cuscope("report", trace, "--view", view, "--format", "json")))

    def time_in_turns(
        self,
        name: str,
        program: list[str],
        tracers: list[str],
        warm_up: list[str],
        turns: list[str],
    ) -> None:
        """Give each tracer's copy of the program the same turns, and print their mean times."""
        runners = []
        for tracer in tracers:
            wrapper = tracer_command(
                tracer, self.folder, str(self.trace(name, tracer)), self.options
            )
            command = [*wrapper, sys.executable, *program]
            process = subprocess.Popen(command, stdin=PIPE, stdout=PIPE, text=True)
            runners.append(Runner(tracer, process))
        # Each warms up alone: a kernel that is interrupted for another process lasts far longer.
        for runner in runners:
            runner.ask("start")
        for runner in runners:
            runner.answer()
        for runner in runners:
            for turn in warm_up:
                runner.ask(turn)
                runner.answer()
            pin(runner.process.pid, 4)
        for tracer in tracers:
            if tracer.startswith("cuscope-stopped"):
                self.cuscope("ctl", "stop", self.trace(name, tracer))
        times: dict[tuple[str, str], list[float]] = {}
        for turn in turns * self.options.rounds:
            for runner in random.sample(runners, len(runners)):
                runner.ask(turn)
                units, seconds = runner.answer()
                times.setdefault((runner.tracer, turn), []).append(seconds / units)
        for runner in runners:
            runner.process.communicate()
            if runner.process.returncode:
                self.verdict(False, f"{name} ended with {runner.process.returncode}")

        print(f"\n{name:34}", *(f"{turn:>20}" for turn in turns))
        usual = (statistics.median(times["untraced", turn]) * 1e6 for turn in turns)
        print(f"{'untraced, us a step':34}", *(f"{time:20.0f}" for time in usual))
        for tracer in tracers[1:]:
            ratios = (ratio(times[tracer, turn], times["untraced", turn]) for turn in turns)
            print(f"{tracer:34}", *(f"{each:>20}" for each in ratios), flush=True)

    def estimates(self, name: str) -> None:
        """The top ten kernels of the sampled recording, against those of the full one."""
        full, sampled = (self.trace(name, tracer) for tracer in ("cuscope", SAMPLED))
        estimates = {row["name"]: row for row in self.view(sampled, "kernels")}
        weighted: Counter[str] = Counter()
        for row in rows(sampled, "kernels"):
            weighted[row["name"]] += row["weight"] * row["duration_ns"]
        for exact in self.view(full, "kernels")[:10]:
            row = estimates[exact["name"]]
            off, error = row["total_ns"] / exact["total_ns"] - 1, row["error_ns"] or 0
            self.verdict(
                abs(off) <= 0.03 and row["count"] == exact["count"],
                f"{off:+.2%} (says {error / row['total_ns']:.2%}), by weight "
                f"{weighted[row['name']] / exact['total_ns'] - 1:+.2%}, {row['count']} of "
                f"{exact['count']} launches: {row['name'][:50]}",
            )
        self.verdict(not losses(sampled), f"lost {losses(sampled)}")

    def replays(self) -> None:
        """A decode step that is waited for, and one that is queued 20 ahead."""
        turns = [f"{size} {ahead} 200" for size in ("8B", "0.5B") for ahead in (1, 20)]
        self.time_in_turns(
            "replays", [f"{HERE}/replays.py"], TRACERS, ["8B 20 100", "0.5B 20 100"], turns
        )
        self.estimates("replays")

    def engine(self, name: str) -> None:
        tracers = ["untraced", "cuscope", SAMPLED]
        self.time_in_turns(name, [f"{HERE}/engines.py", name], tracers, ["answer"] * 2, ["answer"])
        self.estimates(name)
        print(self.cuscope("report", self.trace(name, SAMPLED)))

    def batching(self) -> None:
        self.engine("batching")

    def static(self) -> None:
        self.engine("static")

    def switches(self) -> None:
        """Every launch is in the trace once, with four threads launching."""
        for flags, times in (("--graph-nodes 10%", 30000), ("--graph-nodes 100%", 2000)):
            trace = self.trace("switches", flags)
            command = ["record", "-q", "-o", str(trace), *flags.split(), "--"]
            output = self.cuscope(*command, self.folder / "switches", str(times))
            launches, size, singles = map(int, output.split())
            columns = ["name", "correlation_id", "weight", "duration_ns"]
            kernels = parquet.read_table(trace / "kernels", columns=columns).to_pylist()
            nodes = [row for row in kernels if row["name"] == "node()"]
            samples = Counter(row["correlation_id"] for row in nodes)
            runs = [row["correlation_id"] for row in rows(trace, "graph_runs")]
            # Each change between a sampled launch and a whole run switched CUPTI's mode once.
            order = sorted([*runs, *samples])
            changes = sum(
                (a in samples) != (b in samples) for a, b in zip(order, order[1:], strict=False)
            )
            found = len(set(order)), len(order), sum(row["name"] == "single()" for row in kernels)
            # These kernels only add 1, so a long one had its end time overwritten by a later run.
            tiny = [row["duration_ns"] for row in kernels if row["name"] in ("node()", "single()")]
            too_long = sum(duration_ns > 100_000 for duration_ns in tiny)
            self.verdict(
                found == (launches, launches, singles)
                and set(samples.values()) == {size}
                and not (too_long or losses(trace) or rows(trace, "unfinished")),
                f"{flags}: {len(runs)} runs and {len(samples)} samples of {launches} launches, "
                f"{changes} switches, weights of {sum(row['weight'] for row in nodes) / size:.0f}, "
                f"{found[2]} of {singles} single kernels, {too_long} too long, lost {losses(trace)}",
            )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("checks", nargs="+", choices=["replays", "switches", "batching", "static"])
    parser.add_argument("--cuscope", default="cuscope", help="the executable")
    parser.add_argument("--rounds", type=int, default=7, help="turns for each tracer")
    parser.set_defaults(nsys="nsys")
    options = parser.parse_args()
    random.seed(0)
    options.folder.mkdir(parents=True)
    build(options.folder, "switches")
    harness = Harness(options)
    for check in options.checks:
        getattr(harness, check)()
    sys.exit(harness.failed)


if __name__ == "__main__":
    main()
