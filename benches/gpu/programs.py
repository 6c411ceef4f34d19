#!/usr/bin/env python3
"""Checks on a real GPU that unmodified programs are recorded whole.

It needs cupti-probe, nvcc, pyarrow, PyTorch, JAX, CuPy and Triton, and exits with 1 if a check fails.
"""

import argparse
import re
import subprocess
import sys
import tempfile
from collections import Counter
from concurrent.futures import Future, ThreadPoolExecutor
from pathlib import Path

from compare import HERE, build
from endure import kernels, losses, rows
from plain_programs import LAUNCHES

PLAIN_PROGRAMS = f"{HERE}/plain_programs.py"
TORCHRUN = [sys.executable, "-m", "torch.distributed.run", "--standalone", "--nproc-per-node=2"]
Verdict = tuple[bool, str]


def plain_program(name: str) -> list[str]:
    return [sys.executable, PLAIN_PROGRAMS, name]


def run(command: list[str]) -> str:
    """The command's messages. Its input asks `storm` for one short turn."""
    done = subprocess.run(command, input="0\n", capture_output=True, text=True, timeout=120)
    if done.returncode:
        raise RuntimeError(f"{command} ended with {done.returncode}: {done.stderr[-2000:]}")
    return done.stderr


def report(checks: dict[str, Future[Verdict]]) -> bool:
    """Print each verdict, and say whether any check failed."""
    failed = False
    for name, check in checks.items():
        passed, finding = (False, repr(error)) if (error := check.exception()) else check.result()
        failed |= not passed
        print("ok  " if passed else "FAIL", f"{name:16}{finding}", flush=True)
    return failed


class Harness:
    """The checks. They record into `folder`, which holds the builds of floor.cpp and storm.cu."""

    def __init__(self, folder: Path, cuscope: str) -> None:
        self.folder, self.cuscope = folder, cuscope

    def record(self, command: list[str], *flags: str) -> Path:
        trace = Path(tempfile.mkdtemp(dir=self.folder))
        run([self.cuscope, "record", "-o", str(trace), *flags, "--", *command])
        return trace

    def whole(self, command: list[str], expected: int) -> Verdict:
        trace = self.record(command)
        found, lost = kernels(trace), losses(trace)
        ranks = Counter(row["rank"] for row in rows(trace, "kernels"))
        finding = f"{found} of {expected} kernels, by rank {dict(ranks)}, lost {lost}"
        return found == expected > 0 and not lost, finding

    def like_floor(self, command: list[str]) -> Verdict:
        floor = ["env", "FLOOR=count", f"CUDA_INJECTION64_PATH={self.folder}/floor.so"]
        counts = re.findall(r"floor: (\d+) kernels", run(floor + command))
        return self.whole(command, sum(map(int, counts)))

    def backward(self) -> Verdict:
        """The kernels that autograd's thread launches belong to the main thread's range."""
        trace = self.record(plain_program("pytorch"))
        ranges = {row["range_id"]: row for row in rows(trace, "ranges")}
        main = next(row["thread"] for row in ranges.values() if row["name"] == "backward")
        others = [row["range_id"] for row in rows(trace, "kernels") if row["thread"] != main]
        names = Counter(ranges[one]["name"] if one in ranges else None for one in others)
        return set(names) == {"backward"}, f"another thread's kernels are in {dict(names)}"

    def operators(self) -> Verdict:
        found = rows(self.record(plain_program("worker"), "--torch"), "ranges")
        shapes = Counter(row["shapes"] for row in found if row["name"] == "aten::add_")
        return shapes.total() == LAUNCHES and None not in shapes, f"aten::add_ of {dict(shapes)}"

    def session(self) -> Verdict:
        """A session inside a recorded program is refused, and the error names who holds CUPTI."""
        probe = ["cupti-probe", "activities", "--only", "counts"]
        command = [self.cuscope, "record", "-o", tempfile.mkdtemp(dir=self.folder), "--", *probe]
        output = subprocess.run(command, capture_output=True, text=True, timeout=120).stdout
        refusal = re.search("CUPTI serves .*", output)
        return "`cuscope record` has it" in output, refusal[0] if refusal else output


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--cuscope", default="cuscope", help="the executable")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as name, ThreadPoolExecutor(16) as pool:
        build(Path(name), "storm")
        harness = Harness(Path(name), options.cuscope)
        checks = {
            each: pool.submit(harness.like_floor, plain_program(each))
            for each in ("pytorch", "jax", "cupy", "triton")
        }
        for mode in ("launches", "graphs"):
            checks[mode] = pool.submit(harness.like_floor, [f"{name}/storm", mode, "8"])
        workers = {"forked": 3, "spawned": 1, "cuda_first": 1, "profiled": 2, "profiled_later": 2}
        for each, count in workers.items():
            checks[each] = pool.submit(harness.whole, plain_program(each), count * LAUNCHES)
        checks["torchrun"] = pool.submit(
            harness.whole, [*TORCHRUN, PLAIN_PROGRAMS, "worker"], 2 * LAUNCHES
        )
        checks["backward"] = pool.submit(harness.backward)
        checks["--torch"] = pool.submit(harness.operators)
        checks["session"] = pool.submit(harness.session)
        failed = report(checks)
    sys.exit(failed)


if __name__ == "__main__":
    main()
