#!/usr/bin/env python3
"""Compares the first finding on each of the clinic's recordings with the measured gain of its fix.

It needs no GPU. It prints a table, and exits with 1 if a target is missed.
"""

import argparse
import json
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path
from typing import Any

RIGHT_CAUSE, RIGHT_GAIN = 0.9, 0.8
# How far a predicted share of the step may be from the measured one.
TOLERANCE, KERNEL_TOLERANCE = 0.10, 0.15
MAX_HEALTHY_SHARE = 0.20


@dataclass
class Job:
    name: str
    truth: dict[str, Any]
    findings: list[dict[str, Any]]

    @property
    def first(self) -> dict[str, Any]:
        return self.findings[0] if self.findings else {}

    @property
    def line(self) -> str | None:
        file = self.first.get("file")
        return f"{Path(file).name}:{self.first['line']}" if file else None

    @property
    def measured(self) -> float:
        return float(1 - self.truth["fixed_step_ns"] / self.truth["step_ns"])

    @property
    def predicted(self) -> float | None:
        step_ns = self.first.get("step_ns")
        return 1 - self.first["predicted_step_ns"] / step_ns if step_ns else None

    @property
    def has_right_cause(self) -> bool:
        return self.first.get("kind") == self.truth["kind"] and self.line in self.truth["lines"]

    @property
    def has_right_gain(self) -> bool:
        of_kernels = self.truth["kind"] in ("slow_matmul", "unfused")
        tolerance = KERNEL_TOLERANCE if of_kernels else TOLERANCE
        return self.predicted is not None and abs(self.predicted - self.measured) <= tolerance

    @property
    def largest_share(self) -> float:
        return max((float(finding["share"]) for finding in self.findings), default=0.0)

    def row(self) -> list[str]:
        step_ns, kind = self.first.get("step_ns"), self.first.get("kind", "none")
        steps = f"{self.truth['step_ns'] / 1e6:.1f}"
        estimate = f"{step_ns / 1e6:.1f}" if step_ns else ""
        if not self.truth["kind"]:
            share = f"{self.largest_share:.0%}" if self.findings else ""
            miss = "**too large**" if self.largest_share > MAX_HEALTHY_SHARE else ""
            return [self.name, kind, steps, estimate, "", share, miss]
        misses = []
        if kind != self.truth["kind"]:
            misses.append(f"**not {self.truth['kind']}**")
        elif not self.has_right_cause:
            misses.append(f"**line {self.line}**")
        if not self.has_right_gain:
            misses.append("**gain**")
        predicted = "" if self.predicted is None else f"{self.predicted:.0%}"
        steps += f" → {self.truth['fixed_step_ns'] / 1e6:.1f}"
        return [
            self.name,
            kind,
            steps,
            estimate,
            f"{self.measured:.0%}",
            predicted,
            ", ".join(misses),
        ]


def read(truth: Path, cuscope: str) -> Job:
    report = [cuscope, "report", str(truth.with_suffix("")), "--view=findings", "--format=json"]
    output = subprocess.run(report, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL, check=True)
    return Job(truth.stem, json.loads(truth.read_text()), json.loads(output.stdout))


def score(jobs: list[Job]) -> tuple[str, bool]:
    """The counts in words, and whether they meet the targets."""
    faulty = [job for job in jobs if job.truth["kind"]]
    healthy = [job for job in jobs if not job.truth["kind"]]
    causes = sum(job.has_right_cause for job in faulty)
    gains = sum(job.has_right_gain for job in faulty)
    spared = sum(job.largest_share <= MAX_HEALTHY_SHARE for job in healthy)
    words = (
        f"Kind and line are right on {causes} of {len(faulty)}, and the gain on {gains}. "
        f"{spared} of {len(healthy)} healthy jobs have no finding over {MAX_HEALTHY_SHARE:.0%}."
    )
    is_right = causes >= RIGHT_CAUSE * len(faulty) and gains >= RIGHT_GAIN * len(faulty)
    return words, is_right and spared == len(healthy)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("recordings", type=Path, help="the folder that measure.py wrote")
    parser.add_argument("--cuscope", default="cuscope", help="the executable")
    options = parser.parse_args()
    jobs = [read(truth, options.cuscope) for truth in sorted(options.recordings.glob("*.json"))]
    if not jobs:
        sys.exit(f"{options.recordings} has no recordings")
    for name in sorted({job.truth["set"] for job in jobs}):
        own = sorted(
            (it for it in jobs if it.truth["set"] == name), key=lambda it: not it.truth["kind"]
        )
        print(
            f"| `{name}/` | first finding | step, ms | `step_ns`, ms | saved | predicted | miss |"
        )
        print("| --- | --- | ---: | ---: | ---: | ---: | --- |")
        for job in own:
            print(f"| {' | '.join(job.row())} |".replace("|  |", "| |").replace("|  |", "| |"))
        print(f"\n{score(own)[0]}\n")
    words, passes = score(jobs)
    print(f"In all: {words}")
    sys.exit(not passes)


if __name__ == "__main__":
    main()
