#!/usr/bin/env python3
"""Compares the report on each job that measure.py recorded with the fault that the job has.

It needs no GPU. It prints a table, and exits with 1 if any verdict or count is wrong.
"""

import argparse
import json
import subprocess
import sys
from collections import Counter
from pathlib import Path
from typing import Any

import pyarrow.parquet as pq
from cases import CASES, Case

HERE = Path(__file__).parent
VERDICTS = ("hang", "straggler")


def marked_line(fault: str) -> int | None:
    """The line of job.py whose comment names the fault."""
    lines = (HERE / "job.py").read_text().splitlines()
    marks = (line.partition("  # ")[2].split() for line in lines)
    return next((number for number, names in enumerate(marks, 1) if fault in names), None)


def misses(case: Case, report: dict[str, Any]) -> list[str]:
    """What is wrong with a report's verdict."""
    findings = report["findings"]
    if case.kind is None:
        return [it["kind"] for it in findings if it["kind"] in VERDICTS]
    if not findings or findings[0]["kind"] != case.kind:
        return [f"not {case.kind}"]
    first, wrong = findings[0], []
    if first["rank"] != case.guilty:
        wrong.append(f"rank {first['rank']}")
    if case.death:
        wrong += [] if case.death in first["evidence"] else [f"not {case.death}"]
    elif (Path(first["file"] or "").name, first["line"]) != ("job.py", marked_line(case.fault)):
        wrong.append(f"line {first['line']}")
    return wrong


def rows(trace: Path, table: str) -> list[dict[str, Any]]:
    files = sorted(trace.glob(f"{table}/*.parquet"))
    return [row for file in files for row in pq.read_table(file).to_pylist()]


def counted(folder: Path) -> tuple[int, list[str]]:
    """How many calls the ranks say that they issued, and how the recording differs from that."""
    trace = folder / "trace"
    ranks = {row["process_id"]: row["rank"] for row in rows(trace, "processes")}
    calls = rows(trace, "collective_calls")
    kernels = [row for row in rows(trace, "kernels") if row["stack_id"]]
    batches = {(row["process_id"], row["collective_batch"]) for row in kernels}
    total, wrong = 0, []
    for file in sorted(folder.glob("issued-*.json")):
        rank = int(file.stem.removeprefix("issued-"))
        issued = Counter((name, size) for name, size in json.loads(file.read_text()))
        own = [call for call in calls if ranks[call["process_id"]] == rank]
        total += issued.total()
        if issued != Counter((call["operation"], call["bytes"]) for call in own):
            wrong.append(f"calls of rank {rank}")
        if not all((it["process_id"], it["batch"]) in batches and it["stack_id"] for it in own):
            wrong.append(f"kernels or stacks of rank {rank}")
    return total, wrong


def judge(case: Case, folder: Path, cuscope: str) -> tuple[list[str], bool]:
    """A job's row, and whether all is right with it."""
    command = [cuscope, "report", str(folder / "trace"), "--format", "json"]
    report = json.loads(subprocess.run(command, capture_output=True, check=True).stdout)
    wrong, total = misses(case, report), 0
    if "look" in case.ending:
        live = json.loads((folder / "live.json").read_text())
        wrong += [f"live: {miss}" for miss in misses(case, live)]
    if not case.ending and case.kind != "hang":
        total, differences = counted(folder)
        wrong += differences if total else ["no calls"]
    verdict = next((it for it in report["findings"] if it["kind"] in VERDICTS), None)
    cells = [
        case.name,
        f"{case.launcher}, {case.wrap}, {case.ranks}",
        f"{verdict['kind']}, rank {verdict['rank']}" if verdict else "none",
        case.death or (f"line {verdict['line']}" if verdict else ""),
        f"{total:,}" if total else "",
        ", ".join(f"**{miss}**" for miss in wrong) or "right",
    ]
    return cells, not wrong


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("recordings", type=Path)
    parser.add_argument("cases", nargs="*", help="their names [default: all]")
    parser.add_argument("--cuscope", default="cuscope", help="the executable")
    options = parser.parse_args()
    print("| job | launcher, kind, ranks | verdict | where or how | calls compared | result |")
    print("| --- | --- | --- | --- | --- | --- |")
    status = 0
    for case in CASES:
        if case.name in options.cases or not options.cases:
            try:
                cells, is_right = judge(case, options.recordings / case.name, options.cuscope)
            except (OSError, subprocess.CalledProcessError) as error:
                cells, is_right = [case.name, "", "", "", "", f"**{error}**"], False
            print(f"| {' | '.join(cells)} |")
            status |= not is_right
    return status


if __name__ == "__main__":
    sys.exit(main())
