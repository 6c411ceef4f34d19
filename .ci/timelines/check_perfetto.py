"""Perfetto must import every slice and flow of our timelines, to the nanosecond, with no error.

usage: check_perfetto.py UI FOLDER
"""

import json
import sys
from collections import Counter
from pathlib import Path
from typing import Any

from perfetto_ui import open_trace, query

ERRORS = "SELECT name, value FROM stats WHERE value > 0 AND severity != 'info'"
SLICES = "SELECT category, name, ts, dur FROM slice WHERE category != 'ac2g'"
# An arrow may start from an instant inside its call, and end on a span that starts with its kernel.
FLOWS = """
    SELECT iif(call.category = 'ac2g', (SELECT name FROM slice WHERE track_id = call.track_id
            AND ts <= call.ts AND category = 'cuda_driver' ORDER BY ts DESC), call.name),
        coalesce((SELECT name FROM ancestor_slice(work.id) WHERE depth = 0), work.name), work.ts
    FROM flow JOIN slice call ON call.id = slice_out JOIN slice work ON work.id = slice_in"""
DETAILS = """
    SELECT extract_arg(arg_set_id, '{0}.stream'), extract_arg(arg_set_id, '{0}.occupancy limiter')
    FROM slice WHERE category = 'kernel'"""
# The protobuf has a line twice: as an annotation, and as Perfetto's own source location.
LINE_KEYS = {
    ".json": ["args.code.line.number"],
    ".pftrace": ["debug.code_line_number", "source.line_number"],
}
LINES = "SELECT ts, int_value FROM slice JOIN args USING (arg_set_id) WHERE key = '{0}'"

Rows = Counter[tuple[Any, ...]]


def spellings(name: str) -> list[str | None]:
    """How Perfetto may show a name. Its JSON importer often leaves escapes as they are written."""
    if not name:
        return [None, "[No name]"]
    return [json.dumps(name, ensure_ascii=False)[1:-1], name.replace("\0", r"\x00")]


def same(what: str, found: Rows, expected: Rows) -> bool:
    if found != expected:
        print(f"  FAIL {what}: lacks {list(expected - found)[:5]}")
        print(f"  and has {list(found - expected)[:5]} too many")
    return found == expected


def imported(ui: Path, trace: Path, base_ns: int) -> tuple[Rows, Rows, Rows, Rows, Rows, int]:
    """The importer's errors, slices, flows, kernels' details and lines, and its count of values."""
    with open_trace(ui, trace) as page:
        slices = Counter(
            (category, name, base_ns + start, length)
            for category, name, start, length in query(page, SLICES)
        )
        flows = Counter((call, work, base_ns + start) for call, work, start in query(page, FLOWS))
        [(values,)] = query(page, "SELECT count(*) FROM counter")
        prefix = "args" if trace.suffix == ".json" else "debug"
        details = Counter(query(page, DETAILS.format(prefix)))
        lines = Counter(
            (key, base_ns + start, line)
            for key in LINE_KEYS[trace.suffix]
            for start, line in query(page, LINES.format(key))
        )
        return Counter(query(page, ERRORS)), slices, flows, details, lines, values


def check(ui: Path, chrome: Path, truth: list[list[Any]] | None) -> bool:
    """Holds both formats to the JSON as Python reads it, and that to the records behind it."""
    trace = json.loads(chrome.read_bytes())
    base_ns, events = trace["baseTimeNanoseconds"], trace["traceEvents"]
    phases = Counter(event["ph"] for event in events)
    written = Counter(
        (it["cat"], it["name"], base_ns + round(it["ts"] * 1000), round(it.get("dur", 0) * 1000))
        for it in events
        if it["ph"] in "Xi"
    )
    kernels = [event["args"] for event in events if event.get("cat") == "kernel"]
    given = Counter((args["stream"], args.get("occupancy limiter")) for args in kernels)
    names = {shown: name for _, name, _, _ in written for shown in spellings(name)}
    verdicts = [bool(written)]
    if truth is not None:
        records = Counter(tuple(row) for row in truth)
        found = Counter(row[1:] for row in written.elements())
        verdicts.append(same("records", found & records, records))

    for path, base in [(chrome, base_ns), (chrome.with_suffix(".pftrace"), 0)]:
        errors, slices, flows, details, lines, values = imported(ui, path, base)
        print(f"{path.name}: {slices.total()} slices, {flows.total()} flows, {values} values")
        slices = Counter((it[0], names.get(it[1], it[1]), *it[2:]) for it in slices.elements())
        given_lines = Counter(
            (key, base_ns + round(it["ts"] * 1000), it["args"]["code.line.number"])
            for key in LINE_KEYS[path.suffix]
            for it in events
            if "code.line.number" in it.get("args", {})
        )
        counts = Counter({("flows",): flows.total(), ("values",): values})
        verdicts += [
            same("errors", errors, Counter()),
            same("slices", slices, written),
            same("details", details, given),
            same("lines", lines, given_lines),
            same("counts", counts, Counter({("flows",): phases["f"], ("values",): phases["C"]})),
        ]
        arrows = Counter(
            (name.replace("work", "launch"), name, start)
            for _, name, start, _ in written.elements()
            if name.startswith("work ")
        )
        if arrows:
            verdicts.append(same("flows", flows, arrows))
    return all(verdicts)


def main() -> int:
    ui, folder = map(Path, sys.argv[1:])
    truth = json.loads((folder / "truth").read_bytes())
    truth["stored"] = truth["live"] = truth["tangle"]
    verdicts = [check(ui, path, truth.get(path.stem)) for path in sorted(folder.glob("*.json"))]
    return 0 if verdicts and all(verdicts) else 1


if __name__ == "__main__":
    sys.exit(main())
