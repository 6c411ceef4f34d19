#!/usr/bin/env python3
"""Records each job of the clinic, and times it untraced with and without its fix.

The clinic is a set of small jobs, each either healthy or with one known performance problem and its
fix. For each job, the output folder gets a dataset and a JSON file with the known cause and the
measured times. `judge.py` compares the two, and needs no GPU.
"""

import argparse
import ast
import json
import os
import re
import statistics
import subprocess
import sys
import threading
import traceback
from pathlib import Path

HERE = Path(__file__).resolve().parent
# This many jobs start up in parallel. They then run one at a time.
BATCH = 7
TURNS = 3
LIMIT_SECONDS = 240


class Server:
    """A process that runs one variant of a job when it is told to."""

    def __init__(self, job: Path, variant: str, purpose: str, prefix: list[str]) -> None:
        module = f"{job.parent.name}.{job.stem}"
        command = [*prefix, sys.executable, str(HERE / "serve.py"), module, variant, purpose]
        self.process = subprocess.Popen(
            command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True, cwd=HERE
        )
        self.limit = threading.Timer(LIMIT_SECONDS, self.process.kill)
        self.limit.start()

    def read(self) -> str:
        assert self.process.stdout
        return str(self.process.stdout.readline())

    def ask(self) -> str:
        assert self.process.stdin
        print(file=self.process.stdin, flush=True)
        return self.read()

    def finish(self) -> int:
        self.process.communicate()
        self.limit.cancel()
        return self.process.returncode


def declared(job: Path) -> dict[str, str]:
    """The string constants that the job's module defines."""
    assignments = (it for it in ast.parse(job.read_text()).body if isinstance(it, ast.Assign))
    pairs = ((ast.unparse(it.targets[0]), it.value) for it in assignments)
    return {name: str(it.value) for name, it in pairs if isinstance(it, ast.Constant)}


def right_lines(job: Path, mark: str | None) -> list[str]:
    """The lines that end in `# cause` in the job, and in `mark` in the shared models."""
    patterns = {job: "cause"} | ({HERE / "models.py": mark} if mark else {})
    return [
        f"{path.name}:{number}"
        for path, word in patterns.items()
        for number, text in enumerate(path.read_text().splitlines(), 1)
        if re.search(rf"#.* {word}\b", text)
    ]


class Trial:
    """One job's processes."""

    def __init__(self, job: Path, options: argparse.Namespace) -> None:
        self.job, self.constants, self.output = job, declared(job), options.output.resolve()
        variants = ["as-written", "fixed"] if "KIND" in self.constants else ["as-written"]
        self.timed = [Server(job, it, "time", []) for it in variants]
        self.recorded = []
        for variant in variants if options.fixed_too else variants[:1]:
            name = job.stem + ("-fixed" if variant == "fixed" else "")
            record = [options.cuscope, "record", "--quiet", "-o", str(self.output / name), "--"]
            self.recorded.append(Server(job, variant, "record", record))

    def run(self) -> None:
        turns = [[float(server.ask()) for server in self.timed] for _ in range(TURNS)]
        step_ns = [round(statistics.median(times) * 1e9) for times in zip(*turns, strict=True)]
        for server in self.recorded:
            server.ask()
            if status := server.finish():
                raise RuntimeError(f"the recorded job ended with {status}")
        truth = {
            "set": self.job.parent.name,
            "kind": self.constants.get("KIND"),
            "lines": right_lines(self.job, self.constants.get("MARK")),
            "step_ns": step_ns[0],
            "fixed_step_ns": step_ns[1] if step_ns[1:] else None,
        }
        (self.output / f"{self.job.stem}.json").write_text(json.dumps(truth) + "\n")
        print(self.job.stem, [[f"{it * 1e3:.2f} ms" for it in turn] for turn in turns], flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("output", type=Path)
    parser.add_argument("jobs", nargs="*", help="names of jobs or of their folders [default: all]")
    parser.add_argument("--cuscope", default="cuscope", help="the executable")
    parser.add_argument("--fixed-too", action="store_true", help="record the fixed jobs as well")
    options = parser.parse_args()
    options.output.mkdir(parents=True, exist_ok=True)
    os.environ["OMP_NUM_THREADS"] = "1"
    jobs = sorted(HERE.glob("*/*.py"))
    jobs = [it for it in jobs if not options.jobs or {it.stem, it.parent.name} & set(options.jobs)]
    failed = False
    for first in range(0, len(jobs), BATCH):
        trials = [Trial(job, options) for job in jobs[first : first + BATCH]]
        servers = [server for trial in trials for server in trial.timed + trial.recorded]
        for server in servers:
            server.read()
        for trial in trials:
            try:
                trial.run()
            except (OSError, RuntimeError, ValueError):
                failed = True
                print(f"FAIL {trial.job.stem}: {traceback.format_exc(0)}", flush=True)
        for server in servers:
            if server.process.returncode is None:
                server.process.terminate()
        for server in servers:
            server.process.wait()
            server.limit.cancel()
    sys.exit(failed)


if __name__ == "__main__":
    main()
