#!/usr/bin/env python3
"""Runs the example notebook under a real kernel, with its recorded cell ten times over.

Each trace must have exactly the kernels that another counter finds in that cell, and name its slow
line. The counter is torch.profiler, or the function `count_kernels` of the module that is named.

    notebook.py EXECUTED.ipynb [MODULE]
"""

import sys
from pathlib import Path
from typing import Any

import nbformat
from nbclient import NotebookClient

TIMES = 10
SLOW_TEXT = "random.gauss"

COUNT_WITH_PROFILER = """
def count_kernels(work):
    with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CUDA]) as profile:
        work()
        torch.cuda.synchronize()
    names = [it.name for it in profile.events() if it.device_type.name == "CUDA"]
    return collections.Counter(it for it in names if not it.startswith(("Memcpy", "Memset")))
"""
CHECK = """
next_batch = slow_batch
expected = count_kernels(lambda: exec({loop!r}))
assert expected and len(traces) == {times}
for trace in traces:
    found = collections.Counter(trace.table("kernels")["name"])
    first = trace.findings[0]
    print(sum(found.values()), "of", sum(expected.values()), "kernels;", first.kind, end=" ")
    print(f"at {{first.file}}:{{first.line}}; step {{first.step_ns}} to {{first.predicted_step_ns}} ns")
    assert found == expected, (found - expected, expected - found)
    assert len(trace.view("steps")) == 20 and not trace.view("losses")
    assert (first.file, first.line) == {place!r} and {text!r} in first.source, first
steps = after.view("steps")["duration_ns"]
print("with the fix a step took", sorted(steps)[len(steps) // 2], "ns")
"""


def tagged(cells: list[Any], tag: str) -> Any:
    return next(cell for cell in cells if tag in cell.metadata.get("tags", []))


def main(executed: str, counter: str | None = None) -> None:
    notebook = nbformat.read(Path(__file__).with_name("slow_line.ipynb"), as_version=4)
    cells, new = notebook.cells, nbformat.v4.new_code_cell
    recorded, model = tagged(cells, "recorded"), tagged(cells, "model").source.splitlines()
    line = next(number for number, text in enumerate(model, 1) if SLOW_TEXT in text)

    again = [[new(recorded.source), new("traces.append(before)")] for _ in range(TIMES - 1)]
    first = new("import collections\ntraces, slow_batch = [before], next_batch")
    after_recorded = cells.index(recorded) + 1
    cells[after_recorded:after_recorded] = [first, *(cell for pair in again for cell in pair)]
    cells.insert(0, new(f"from {counter} import count_kernels" if counter else COUNT_WITH_PROFILER))
    loop = recorded.source.split("\n", 1)[1]
    cells.append(new(CHECK.format(loop=loop, times=TIMES, place=("In[2]", line), text=SLOW_TEXT)))
    try:
        NotebookClient(notebook, timeout=120).execute()
    finally:
        nbformat.write(notebook, executed)
        print(*(output.get("text", "") for output in cells[-1].outputs), sep="", end="")

    (page,) = (output["data"]["text/html"] for output in recorded.outputs)
    assert "<iframe" in page and SLOW_TEXT in page
    shown = [output.get("data", {}) for cell in cells for output in cell.get("outputs", [])]
    assert any(
        "kernels: " in it.get("text/html", "") and "<table>" in it["text/html"] for it in shown
    )


if __name__ == "__main__":
    main(*sys.argv[1:])
