#!/usr/bin/env python3
"""Checks on a real GPU that GPU work and idle time get the right line of the user's code.

It needs nvcc, pyarrow, PyTorch, JAX, CuPy and Triton, and exits with 1 if a check fails.
"""

import argparse
import json
import os
import re
import shutil
import subprocess
import sys
import tempfile
from collections import Counter
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

from compare import HERE
from endure import losses, rows
from programs import Verdict, plain_program, report, run

TARGET = 0.99


@dataclass
class Work:
    """A kernel, copy or memset, with the user's line as `file:line`."""

    name: str
    duration_ns: int
    place: str | None
    source: str
    backward: bool
    replayed_by: str | None
    label: str | None

    def is_labelled(self, label: str | None) -> bool:
        if label == "accumulation":
            return self.backward and self.source == "loss.backward()"
        return label == f"{self.place} {'backward' if self.backward else 'forward'}"


def read(trace: Path) -> list[Work]:
    """The GPU work in order, read with no help from cuscope."""
    if lost := losses(trace):
        raise RuntimeError(f"lost {lost}")
    frames = {row["frame_id"]: row for row in rows(trace, "frames")}
    stacks = {row["stack_id"]: row for row in rows(trace, "stacks")}
    labels: dict[int, str] = {}
    # Libraries open ranges of their own inside ours.
    for row in sorted(rows(trace, "ranges"), key=lambda row: row["start_ns"]):
        is_ours = re.search("(forward|backward|accumulation)$", row["name"])
        labels[row["range_id"]] = row["name"] if is_ours else labels.get(row["parent_id"], "")
    found = [row for table in ("kernels", "memcpys", "memsets") for row in rows(trace, table)]
    work = []
    for row in sorted(found, key=lambda row: row["start_ns"]):
        stack, replay = (stacks.get(row[key], {}) for key in ("stack_id", "replay_stack_id"))
        frame = frames.get(stack.get("user_frame_id"), {})
        work.append(
            Work(
                row.get("name", "copy or set"),
                row["duration_ns"],
                f"{Path(frame['file']).name}:{frame['line']}" if frame.get("file") else None,
                frame.get("source") or "",
                stack.get("backward", False),
                frames.get(replay.get("user_frame_id"), {}).get("source"),
                labels.get(row["range_id"]),
            )
        )
    return work


def share(work: list[Work], is_right: Callable[[Work], bool], what: str) -> Verdict:
    wrong: Counter[tuple[str, str | None, str | None]] = Counter()
    for each in (each for each in work if not is_right(each)):
        wrong[each.name[:50], each.place, each.label] += each.duration_ns
    right = 1 - wrong.total() / sum(each.duration_ns for each in work)
    return right >= TARGET, f"{right:.2%} of {len(work)} {what} {wrong.most_common(3) or ''}"


def both(first: Verdict, second: Verdict) -> Verdict:
    return first[0] and second[0], f"{first[1]}; {second[1]}"


class Harness:
    """Records into `folder`."""

    def __init__(self, folder: Path, cuscope: str) -> None:
        self.folder, self.cuscope = folder, cuscope

    def record(self, name: str, command: list[str], *flags: str) -> Path:
        trace = self.folder / name
        run([self.cuscope, "record", "-o", str(trace), *flags, "--", *command])
        return trace

    def job(self, job: str, name: str = "") -> Path:
        return self.record(name or job, [sys.executable, f"{HERE}/line_jobs.py", job])

    def eager(self) -> Verdict:
        work = read(self.job("eager"))
        work = work[next(index for index, each in enumerate(work) if each.label) :]
        return share(work, lambda it: it.is_labelled(it.label), "have the line that PyTorch gives")

    def graph(self) -> Verdict:
        """Each replayed kernel must have the label of the same kernel in an uncaptured step."""
        work = [each for each in read(self.job("graph")) if each.name != "copy or set"]
        labels: dict[str, list[str]] = {}
        for each in work:
            labels.setdefault(each.name, []).extend([each.label] if each.label else [])
        replayed, seen = [each for each in work if each.replayed_by], Counter[str]()
        for each in replayed:
            twins: list[str] = labels[each.name] or ["no twin"]
            each.label = twins[seen[each.name] % len(twins)]
            seen[each.name] += 1
        return share(
            replayed,
            lambda it: it.is_labelled(it.label) and it.replayed_by == "step()",
            "nodes have their captured line and their replay's",
        )

    def compiled(self, job: str) -> Verdict:
        """Runs twice, so that the second run takes its code from Inductor's cache."""
        return both(*(self.compiled_once(job, f"{job}-{cache}") for cache in ("cold", "warm")))

    def compiled_once(self, job: str, name: str) -> Verdict:
        work = read(self.job(job, name))
        work = work[-len(work) // 4 :]
        kinds = {"# attention": "flash|sdpa|fmha", "# matmul": "nvjet|gemm|cutlass"}

        def kind(it: Work) -> str | None:
            return next((mark for mark, names in kinds.items() if re.search(names, it.name)), None)

        known = [each for each in work if kind(each) and not each.name.startswith("triton")]
        return both(
            share(work, lambda it: bool(it.place), "have a line of the user's"),
            share(known, lambda it: it.source.endswith(kind(it) or ""), "are on their own line"),
        )

    def caller(self, name: str, source: str) -> Verdict:
        work = read(self.record(name, plain_program(name)))
        lines = Counter(each.source for each in work)
        passed, finding = share(work, lambda it: bool(it.place), "have a line")
        return passed and lines.most_common(1)[0][0] == source, f"{finding} {lines.most_common(2)}"

    def native(self, mode: str) -> Verdict:
        program = f"{self.folder}/storm-{mode}"
        run(["nvcc", "-O2", "-g", "-arch=native", f"{HERE}/storm.cu", "-o", program])
        work = read(self.record(mode, [program, mode, "4"], "--stacks", "native"))
        return share(
            work,
            lambda it: "nothing<<<" in it.source
            and ("cudaGraphLaunch" in (it.replayed_by or "")) == (mode == "graphs"),
            "have the line of the launch",
        )

    def pauses(self) -> Verdict:
        view = [self.cuscope, "report", str(self.job("pauses")), "--view", "lines"]
        lines = json.loads(subprocess.check_output([*view, "--format", "json"]))
        idle = {row["source"]: row["idle_ns"] / 1e9 for row in lines if row["source"]}
        marked = {text: round(seconds, 2) for text, seconds in idle.items() if "# pause" in text}
        return len(marked) == 4 and min(marked.values()) > 0.03, f"idle seconds {marked}"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--cuscope", default="cuscope", help="the executable")
    parser.add_argument("--keep", help="a new folder in which to leave the traces")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as name, ThreadPoolExecutor(16) as pool:
        library, harness = (
            Path(name, "site-packages"),
            Harness(Path(options.keep or name), options.cuscope),
        )
        library.mkdir()
        harness.folder.mkdir(exist_ok=True)
        shutil.copy(HERE / "line_labels.py", library / "labels.py")
        os.environ.setdefault("TORCHINDUCTOR_CACHE_DIR", f"{name}/inductor")
        os.environ["PYTHONPATH"] = str(library)
        checks = {
            "eager": pool.submit(harness.eager),
            "graph": pool.submit(harness.graph),
            "compiled": pool.submit(harness.compiled, "compiled"),
            "reduce-overhead": pool.submit(harness.compiled, "reduce_overhead"),
            "jax": pool.submit(harness.caller, "jax", "state = step(state)"),
            "cupy": pool.submit(harness.caller, "cupy", "state = cupy.sqrt(state + 1)"),
            "triton": pool.submit(harness.caller, "triton", "kernel[(1,)](values)"),
            "native": pool.submit(harness.native, "launches"),
            "native graphs": pool.submit(harness.native, "graphs"),
            "pauses": pool.submit(harness.pauses),
        }
        failed = report(checks)
    sys.exit(failed)


if __name__ == "__main__":
    main()
