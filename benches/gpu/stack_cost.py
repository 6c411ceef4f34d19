#!/usr/bin/env python3
"""Measures what stacks cost, on a machine with a GPU, PyTorch and transformers.

Under cuscope, stacks and samples go on and off within one process, in blocks that are long enough
for the sampler. The other tools cannot switch their stacks alone, so they take turns with no tool.
"""

import argparse
import contextlib
import ctypes
import functools
import os
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from pathlib import Path

from endure import kernels

Unit = Callable[[], object]
BLOCK_SECONDS = 0.015


def llama() -> Unit:
    """One token of a launch-bound Llama."""
    import torch
    import transformers

    sizes = {"hidden_size": 1024, "intermediate_size": 2816, "vocab_size": 8000}
    config = transformers.LlamaConfig(num_hidden_layers=8, num_attention_heads=16, **sizes)
    with torch.device("cuda"):
        model, token = transformers.LlamaForCausalLM(config).bfloat16(), torch.ones(1, 1).long()
    torch.set_grad_enabled(False)
    return lambda: model(token).logits.argmax().item()


def training() -> Unit:
    import train

    return train.make_step()


@functools.cache
def switch() -> Callable[[int], object]:
    return ctypes.CDLL(os.environ["CUDA_INJECTION64_PATH"]).cuscope_take_stacks


@contextlib.contextmanager
def stacks(tool: str) -> Iterator[None]:
    import torch

    if tool == "cuscope":
        switch()(1)
        yield
        switch()(0)
    elif tool == "torch.profiler":
        with torch.profiler.profile(with_stack=True):
            yield
    else:
        from triton import profiler

        with tempfile.TemporaryDirectory() as folder:
            profiler.start(f"{folder}/proton", context="python")
            yield
            profiler.finalize()


def mean_seconds(unit: Unit, count: int) -> float:
    start = time.perf_counter()
    for _ in range(count):
        unit()
    return (time.perf_counter() - start) / count


def alternate(unit: Unit, tool: str, seconds: float) -> None:
    """Print how much longer `unit` takes with the tool's stacks than without."""
    for _ in range(10):
        unit()
    count = max(1, round(BLOCK_SECONDS / mean_seconds(unit, 5)))
    ratios: list[float] = []
    with stacks(tool):
        mean_seconds(unit, count)
    deadline = time.monotonic() + seconds
    while time.monotonic() < deadline or len(ratios) < 4:
        without = mean_seconds(unit, count)
        with stacks(tool):
            with_stacks = mean_seconds(unit, count) + mean_seconds(unit, count)
        ratios.append(with_stacks / (without + mean_seconds(unit, count)))
    low, median, high = statistics.quantiles(ratios, n=4)
    error = (high - low) / len(ratios) ** 0.5
    print(f"{tool}: x{median:.4f} ± {error:.4f} in {len(ratios)} rounds, unit {without:.4f} s")


def bytes_per_kernel(trace: Path) -> float:
    return sum(file.stat().st_size for file in trace.glob("*/*.parquet")) / kernels(trace)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--cuscope", default="cuscope", help="the executable")
    parser.add_argument("--seconds", type=float, default=40, help="how long each comparison runs")
    parser.add_argument("--no-peers", action="store_true", help="leave out the other tools")
    parser.add_argument("--inside", nargs=2, help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.inside:
        unit, tool = {"llama": llama, "training": training}[options.inside[0]](), options.inside[1]
        if tool.isdigit():
            mean_seconds(unit, int(tool))
        else:
            alternate(unit, tool, options.seconds if tool == "cuscope" else options.seconds / 4)
        return

    def inside(workload: str, tool: str) -> list[str]:
        seconds = ["--seconds", str(options.seconds)]
        return [sys.executable, __file__, *seconds, "--inside", workload, tool]

    with tempfile.TemporaryDirectory() as folder:

        def record(name: str, *flags: str) -> list[str]:
            return [options.cuscope, "record", "-o", f"{folder}/{name}", *flags, "--"]

        kinds, quiet = ("python", "none"), subprocess.DEVNULL
        sized = [record(kind, "--stacks", kind) + inside("llama", "1020") for kind in kinds]
        if any([job.wait() for job in [subprocess.Popen(it, stderr=quiet) for it in sized]]):
            sys.exit("the Llama did not run")
        with_stacks, without = (bytes_per_kernel(Path(folder, kind)) for kind in kinds)
        count = kernels(Path(folder, "none"))
        print(f"{count} kernels: {with_stacks:.2f} bytes each with stacks, {without:.2f} without")

        os.sched_setaffinity(0, sorted(os.sched_getaffinity(0))[-4:])
        # With no stacks to switch, the ratio shows the method's own bias.
        runs = [
            ("llama", "cuscope", record("llama")),
            ("llama, control", "cuscope", record("control", "--stacks", "none")),
            ("training", "cuscope", record("training")),
        ]
        runs += (
            [] if options.no_peers else [("llama", it, []) for it in ("torch.profiler", "proton")]
        )
        for name, tool, front in runs:
            print(name, end=" under ", flush=True)
            subprocess.run(front + inside(name.split(",")[0], tool), check=True, stderr=quiet)


if __name__ == "__main__":
    main()
