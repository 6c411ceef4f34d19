"""Holds what `go tool pprof` reads in our profile, and our folded stacks, to the `lines` view.

usage: through_go.py CUSCOPE GO FOLDER

FOLDER holds the dataset `job`, whose user's files are those under /job/.
"""

import json
import re
import subprocess
import sys
from collections import Counter
from pathlib import Path

# The sample type of each measure, its --weight, and its key in the view.
MEASURES = [
    ("gpu_time", "gpu", "gpu_ns"),
    ("idle_time", "idle", "idle_ns"),
    ("launches", "launches", "launches"),
]
TOP = ["-top", "-nodefraction=0", "-nodecount=0"]
TOP_ROW = re.compile(r"^ *(\d+)(?:ns)? +\S+% +\S+% +\S+ +\S+% +(\S+) (/job/.*):(\d+)$", re.M)
FOLDED_FRAME = re.compile(r"(\S+) \((/job/.*):(\d+)\)")

# By function, file and line.
Lines = Counter[tuple[str, str, int]]


def output(*command: str | Path) -> str:
    done = subprocess.run(command, capture_output=True, check=False)
    assert done.returncode == 0, done.stderr
    return done.stdout.decode()


def read_by_go(go: str, profile: Path, sample_type: str, *flags: str) -> tuple[int, Lines]:
    """The total, and with only the user's frames shown, the flat value of each line."""
    unit = [] if sample_type == "launches" else ["-unit=ns"]
    command = [go, "tool", "pprof", *TOP, f"-sample_index={sample_type}", *unit, *flags]
    total = re.search(r"accounting for (\d+)", output(*command, profile))
    assert total
    rows = TOP_ROW.findall(output(*command, "-lines", "-show=^/job/", profile))
    lines: Lines = Counter()
    for flat, function, file, line in rows:
        lines[function, file, int(line)] += int(flat)
    return int(total[1]), +lines


def read_folded(text: str) -> tuple[int, Lines]:
    total, lines = 0, Lines()
    for row in text.splitlines():
        stack, count = row.rsplit(" ", 1)
        total += int(count)
        own = [it for frame in stack.split(";") if (it := FOLDED_FRAME.fullmatch(frame))]
        if own:
            function, file, line = own[-1].groups()
            lines[function, file.replace(r"\u{3b}", ";"), int(line)] += int(count)
    return total, lines


def reported(cuscope: str, trace: Path, key: str, *flags: str) -> tuple[int, Lines]:
    rows = json.loads(output(cuscope, "report", trace, "--view=lines", "--format=json", *flags))
    lines = Counter(
        {(it["function"], it["file"], it["line"]): it[key] for it in rows if it["file"]}
    )
    total = sum(row[key] for row in rows)
    assert 10 < len(+lines) and lines.total() < total, "the job has lines, and work with none"
    return total, +lines


def main() -> None:
    cuscope, go, folder = sys.argv[1], sys.argv[2], Path(sys.argv[3])
    trace, profile = folder / "job", folder / "job.pb.gz"
    output(cuscope, "export", trace, "--to=pprof", "-o", profile)
    assert "Type: gpu_time" in output(go, "tool", "pprof", "-top", profile)
    for sample_type, weight, key in MEASURES:
        expected = reported(cuscope, trace, key)
        assert read_by_go(go, profile, sample_type) == expected, sample_type
        folded = output(cuscope, "export", trace, "--to=folded", f"--weight={weight}")
        assert read_folded(folded) == expected, weight
        print(f"{sample_type}: {expected[0]} in all, and {len(expected[1])} lines, agree")


if __name__ == "__main__":
    main()
