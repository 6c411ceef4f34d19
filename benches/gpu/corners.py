#!/usr/bin/env python3
"""Checks on a real GPU what is hard to trace: graphs, mapped memory, green contexts and overheads.

It needs nvcc, pyarrow, PyTorch and Triton. The CUPTI that Triton ships serves as the older version
to test. It exits with 1 if a check fails.
"""

import csv
import os
import site
import subprocess
import sys
import tempfile
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from compare import HERE
from endure import PIPE, kernels, rows
from programs import Verdict, plain_program

LIMIT = ["timeout", "--kill-after=2", "40"]
WHOLE = "--enable whole-graphs"


class Recording:
    """One run of `cuscope record`. When the program waits, `cuscope ctl` gets the next order."""

    def __init__(
        self, folder: Path, flags: str, command: list[str], orders: str = "", cupti: str = ""
    ) -> None:
        self.trace = Path(tempfile.mkdtemp(dir=folder))
        record = [*LIMIT, "cuscope", "record", "-o", str(self.trace), *flags.split(), "--"]
        variables = os.environ | ({"CUSCOPE_CUPTI": cupti} if cupti else {})
        job = subprocess.Popen(
            record + command, stdin=PIPE, stdout=PIPE, stderr=PIPE, text=True, env=variables
        )
        assert job.stdin and job.stdout
        for order in orders.split():
            if job.stdout.readline():
                subprocess.run([*LIMIT, "cuscope", "ctl", order, self.trace], capture_output=True)
                print(file=job.stdin, flush=True)
        self.output, messages = job.communicate()
        if job.returncode:
            raise RuntimeError(f"{flags} {command} ended with {job.returncode}: {messages[-2000:]}")
        self.losses = [str(row["detail"]) for row in rows(self.trace, "losses")]

    def view(self, name: str) -> list[dict[str, str]]:
        report = ["cuscope", "report", str(self.trace), "--view", name, "--format", "csv"]
        return list(csv.DictReader(subprocess.check_output(LIMIT + report, text=True).splitlines()))

    def count(self, table: str, column: str) -> Counter[object]:
        return Counter(row.get(column) for row in rows(self.trace, table))


def script(folder: Path, words: str) -> list[str]:
    return [f"{folder}/corners", *words.split()]


def runs(folder: Path, flags: str, words: str, orders: str = "", cupti: str = "") -> Verdict:
    """Exactly the 20 runs launched while tracing was on are there, each with its launch."""
    it = Recording(folder, f"{WHOLE} {flags}", script(folder, words), orders, cupti)
    devices, nodes = it.count("graph_runs", "device"), kernels(it.trace)
    unlinked = it.count("graph_runs", "thread")[None]
    finding = f"runs by device {dict(devices)}, {unlinked} unlinked, {nodes} nodes, {it.losses}"
    return devices == {0: 20} and not (nodes or unlinked or it.losses), finding


def device_graph(folder: Path, flags: str) -> Verdict:
    it = Recording(folder, flags, script(folder, "device-graph"))
    finding = f"{dict(it.count('kernels', 'name'))} of 1 launcher and 5 ticks, lost {it.losses}"
    return any("launched from the GPU" in loss for loss in it.losses), finding


def green(folder: Path) -> Verdict:
    it = Recording(folder, "", script(folder, "green"))
    judged = [(row["multiprocessors"], row["unused_ns"]) for row in it.view("occupancy")]
    calls = it.count("api_calls", "name")
    finding = (
        f"{it.output.strip()} SMs, judged {judged}, contexts {rows(it.trace, 'contexts')}, "
        f"kernels by context {dict(it.count('kernels', 'context'))}, calls {dict(calls)}"
    )
    waits = calls["cuCtxWaitEvent"] == calls["cuGreenCtxWaitEvent"] == 1
    return judged == [(it.output.strip(), "0")] and waits, finding


def overheads(folder: Path, cupti: str) -> Verdict:
    it = Recording(folder, "--enable overhead", script(folder, "overfill"), cupti=cupti)
    names, found = it.count("overheads", "name"), kernels(it.trace)
    finding = f"CUPTI {[*it.count('processes', 'cupti_version')]}, {found} kernels, {dict(names)}"
    return found == 20_001 and "command buffer full" in names, finding


def segments(folder: Path) -> Verdict:
    it = Recording(folder, "", plain_program("expandable_segments"))
    findings = [next(iter(row.values())) for row in it.view("findings")]
    blocked = {row["call"]: row["blocked_ns"] for row in it.view("blocked")}
    peak = max((int(row["peak_bytes"]) for row in it.view("memory")), default=0) / 2**30
    finding = f"findings {findings}, peak {peak:.2f} of 2 GiB, blocked {blocked}"
    passed = findings[:1] == ["allocations"] and "cuMemSetAccess" in blocked and 2 <= peak < 2.2
    return passed, finding if passed else f"{finding}, {rows(it.trace, 'allocations')[:4]}"


def main() -> None:
    packages = map(Path, [*site.getsitepackages(), *sys.path])
    copies = (file for it in packages for file in it.glob("triton/**/libcupti.so.12*"))
    older = os.environ.get("OLDER_CUPTI") or str(next(copies, "set OLDER_CUPTI to a CUPTI 12"))
    with tempfile.TemporaryDirectory() as name, ThreadPoolExecutor(16) as pool:
        folder = Path(name)
        checks = {"segments": pool.submit(segments, folder)}
        build = ["nvcc", "-arch=native", f"{HERE}/corners.cu", "-lcuda", "-o", f"{name}/corners"]
        subprocess.run(LIMIT + build)
        marked = "replay 300 start replay 15 stop replay 300 start replay 5 stop replay 1"
        for each, arguments in {
            "whole": ("", "replay 20"),
            "--delay": ("--delay 12s", "replay 300 sleep 12 replay 20"),
            "ctl": ("--paused", "replay 300 pause replay 20 pause replay 1", "start stop"),
            "capture": ("--capture-profiler", marked),
            "capture, 12": ("--capture-profiler", marked, "", older),
            "host nodes": ("", "between-host-nodes replay 20"),
        }.items():
            checks[each] = pool.submit(runs, folder, *arguments)
        checks["device graph"] = pool.submit(device_graph, folder, "")
        checks["device, whole"] = pool.submit(device_graph, folder, WHOLE)
        checks["green"] = pool.submit(green, folder)
        checks["overheads"] = pool.submit(overheads, folder, "")
        checks["overheads, 12"] = pool.submit(overheads, folder, older)
        failed = False
        for each, check in checks.items():
            error = check.exception()
            passed, finding = (False, repr(error)) if error else check.result()
            failed |= not passed
            print("ok  " if passed else "FAIL", f"{each:15}{finding}", flush=True)
    sys.exit(failed)


if __name__ == "__main__":
    main()
