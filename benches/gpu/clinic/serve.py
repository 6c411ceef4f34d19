"""Runs one job of the clinic when it is told to: serve.py MODULE as-written|fixed record|time

It prints `ready` and waits for a line. With `record`, it then starts CUDA and runs the steps once.
With `time`, it warms up first, and answers each line with the duration of a step in seconds.
"""

import importlib
import itertools
import sys
import time
from collections.abc import Iterator

import torch

RECORDED_STEPS = 14
WARM_UP_STEPS = 5
TURN_SECONDS = 0.25


def run(steps: Iterator[None], count: int) -> None:
    for _ in itertools.islice(steps, count):
        pass


def time_steps(steps: Iterator[None], count: int) -> float:
    start = time.perf_counter()
    run(steps, count)
    torch.cuda.synchronize()
    return (time.perf_counter() - start) / count


def main() -> None:
    module, variant, purpose = sys.argv[1:]
    job = vars(importlib.import_module(module))
    # A job that does something every PERIOD steps is run for a multiple of that many steps.
    period: int = job.get("PERIOD", 1)
    torch.manual_seed(0)
    steps = job["steps"](variant == "fixed")
    if purpose == "record":
        print("ready", flush=True)
        input()
        run(steps, job.get("STEPS", max(RECORDED_STEPS, 5 * period)))
        torch.cuda.synchronize()
        return
    time_steps(steps, WARM_UP_STEPS * period)
    print("ready", flush=True)
    for _ in sys.stdin:
        # This also uses up what a loader has prefetched while the job waited.
        seconds = time_steps(steps, job.get("PREFETCHED", 2 * period))
        count = period * max(3, round(TURN_SECONDS / seconds / period))
        print(time_steps(steps, count), flush=True)


if __name__ == "__main__":
    main()
