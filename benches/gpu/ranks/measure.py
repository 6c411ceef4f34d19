#!/usr/bin/env python3
"""Records the jobs of cases.py on one card, each into a folder of OUTPUT. judge.py reads those."""

import argparse
import contextlib
import os
import shutil
import signal
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import psutil
from cases import CASES, Case

HERE = Path(__file__).parent
FIRST_PORT = 29600
SIDE_BY_SIDE = 3
LIMIT_SECONDS = 100
# How long a job keeps running after its fault. A wait inside NCCL's set-up counts as a hang only
# after a longer time.
WAIT_SECONDS = {"": 0.5, "stuck-early": 16, "spin": 9}
USUAL_WAIT_SECONDS = 6


def start(case: Case, folder: Path, cuscope: str) -> subprocess.Popen[bytes]:
    port = str(FIRST_PORT + CASES.index(case))
    variables = {
        **os.environ,
        **case.variables,
        "WRAP": case.wrap,
        "FAULT": case.fault,
        "GUILTY": str(case.guilty),
        "STEPS": "2000" if case.ending and not case.fault else "30",
        "FOLDER": str(folder),
        "SPAWN": str(case.ranks),
        "MASTER_ADDR": "127.0.0.1",
        "MASTER_PORT": port,
        "OMP_NUM_THREADS": "1",
        "TORCH_FR_BUFFER_SIZE": "10000",
        # PyTorch otherwise lingers for a minute after a time-out.
        "TORCH_NCCL_WAIT_TIMEOUT_DUMP_MILSEC": "500",
    }
    command = [cuscope, "record", *case.flags.split(), "-o", str(folder / "trace")]
    command += ["--", sys.executable]
    if case.launcher == "torchrun":
        command += ["-m", "torch.distributed.run", f"--nproc-per-node={case.ranks}"]
        command += ["--master-addr=127.0.0.1", f"--master-port={port}"]
    command.append(str(HERE / ("census.py" if case.wrap == "census" else "job.py")))
    with (folder / "log").open("wb") as log:
        return subprocess.Popen(
            command, env=variables, stdout=log, stderr=log, start_new_session=True
        )


def run(case: Case, output: Path, cuscope: str) -> None:
    folder, began = output / case.name, time.monotonic()
    folder.mkdir(parents=True)
    recorder = start(case, folder, cuscope)
    # torchrun gives each rank a session of its own, so a process group does not hold them all.
    processes = {psutil.Process(recorder.pid)}

    def wait(seconds: float, until_ready: bool = False) -> None:
        deadline = time.monotonic() + seconds
        while recorder.poll() is None and time.monotonic() < deadline:
            with contextlib.suppress(psutil.NoSuchProcess):
                processes.update(psutil.Process(recorder.pid).children(recursive=True))
            if until_ready and (folder / "ready").exists():
                return
            time.sleep(0.25)

    wait(LIMIT_SECONDS, until_ready=bool(case.ending))
    wait(WAIT_SECONDS.get(case.fault, USUAL_WAIT_SECONDS))
    if "look" in case.ending:
        report = [cuscope, "report", str(folder / "trace"), "-o", str(folder / "live.json")]
        subprocess.run(report, capture_output=True, timeout=60, check=False)
    if case.ending == "interrupt" and recorder.poll() is None:
        os.killpg(recorder.pid, signal.SIGINT)
        wait(8)
    for process in sorted(processes, key=lambda it: it.pid):
        with contextlib.suppress(psutil.NoSuchProcess):
            process.kill()
    recorder.wait()
    psutil.wait_procs(processes, timeout=2)
    subprocess.run([cuscope, "collect", folder / "trace"], capture_output=True, check=False)
    print(
        f"{case.name}: status {recorder.returncode}, {time.monotonic() - began:.0f} s", flush=True
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("output", type=Path)
    parser.add_argument("cases", nargs="*", help="their names [default: all]")
    parser.add_argument("--cuscope", default="cuscope", help="the executable")
    options = parser.parse_args()
    output = options.output.resolve()
    cases = [case for case in CASES if case.name in options.cases or not options.cases]
    for case in cases:
        shutil.rmtree(output / case.name, ignore_errors=True)
    for is_timed, workers in [(False, SIDE_BY_SIDE), (True, 1)]:
        with ThreadPoolExecutor(workers) as pool:
            chosen = [case for case in cases if case.is_timed == is_timed]
            list(pool.map(lambda case: run(case, output, options.cuscope), chosen))


if __name__ == "__main__":
    main()
