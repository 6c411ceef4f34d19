#!/usr/bin/env python3
"""Checks `cuscope.record()` against a real CUPTI and PyTorch, each case in a process of its own.

With no argument it runs them all side by side and prints a table. It needs the wheel installed.
"""

import os
import subprocess
import sys
import tempfile
import threading
import time
import warnings
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import cuscope
import torch

CASES: dict[str, Callable[[], object]] = {}
CUDA = [torch.profiler.ProfilerActivity.CUDA]
# About a second of an H100's clock.
SECOND = 1_900_000_000


def case(function: Callable[[], object]) -> Callable[[], object]:
    CASES[function.__name__] = function
    return function


def add(times: int, x: Any) -> None:
    for _ in range(times):
        x.add_(1)


def sources(trace: Any) -> list[str]:
    """The text of the lines that launched GPU work."""
    return [row["source"] for row in trace.view("lines") if row["gpu_ns"]]


def recorded_adds(times: int, x: Any) -> Any:
    with cuscope.record() as trace:
        add(times, x)
    assert len(trace.table("kernels")) == times and sources(trace) == ["x.add_(1)"], trace
    return trace


@case
def before_cuda() -> None:
    with cuscope.record():
        pass
    assert not torch.cuda.is_initialized()
    if os.fork() == 0:
        os._exit(int(torch.ones(1, device="cuda").item()) - 1)
    assert os.wait()[1] == 0
    with cuscope.record() as trace:
        add(5, torch.empty(8, device="cuda"))
    assert len(trace.table("kernels")) == 5


@case
def hundred_times() -> str:
    x, began = torch.empty(8, device="cuda"), time.monotonic()
    recorded_adds(1, x)
    left = [len(os.listdir(f"/proc/self/{kind}")) for kind in ("task", "fd")]
    for times in range(1, 101):
        recorded_adds(times, x)
    time.sleep(0.5)
    now = [len(os.listdir(f"/proc/self/{kind}")) for kind in ("task", "fd")]
    assert all(later <= first for first, later in zip(left, now, strict=True)), (left, now)
    return f"{(time.monotonic() - began) * 10:.0f} ms for each, with its two reads"


@case
def waits_for_its_own_work() -> None:
    x = torch.empty(8, device="cuda")
    torch.cuda._sleep(SECOND // 2)
    with cuscope.record() as trace, torch.cuda.stream(torch.cuda.Stream()):
        torch.cuda._sleep(SECOND // 2)
        add(100, x)
    assert len(trace.table("kernels")) == 101 and not trace.view("unfinished")
    assert not trace.table("synchronizations")


@case
def gives_up_waiting() -> None:
    torch.cuda._sleep(1)
    with warnings.catch_warnings(record=True) as warned, cuscope.record(wait=0.2) as trace:
        torch.cuda._sleep(3 * SECOND)
    assert "still busy" in str(warned[0].message) and len(trace.table("unfinished")) == 1
    torch.cuda.synchronize()
    recorded_adds(3, torch.empty(8, device="cuda"))


@case
def graphs() -> None:
    x, early, inside, late = torch.zeros(8, device="cuda"), *(torch.cuda.CUDAGraph() for _ in "123")
    add(1, x)
    with torch.cuda.graph(early):
        add(7, x)
    early.replay()
    with cuscope.record() as first:
        with torch.cuda.graph(inside):
            add(3, x)
        early.replay()
    with torch.cuda.graph(late), cuscope.record():
        add(2, x)
    for _ in range(3):
        with cuscope.record() as trace:
            early.replay()
            inside.replay()
            late.replay()
        assert len(trace.table("kernels")) == 12, trace
        early.replay()
    assert "early.replay()" in sources(first) and x[0].item() == 1 + 14 + 3 * 19


@case
def backward_compiled_and_workers() -> None:
    linear = torch.nn.Linear(64, 64).cuda()
    compiled = torch.compile(cuscope.range("inside")(lambda x: x.sin().cos()), fullgraph=True)
    loader = torch.utils.data.DataLoader(torch.ones(32, 64), 8, num_workers=2, pin_memory=True)

    def epoch() -> None:
        for batch in loader:
            with cuscope.range("step"):
                loss = compiled(linear(batch.cuda())).sum()
                loss.backward()

    epoch()
    with cuscope.record() as trace:
        epoch()
    stacks = trace.table("stacks").to_pandas()
    kernels = trace.table("kernels").to_pandas().merge(stacks, on="stack_id")
    assert len(kernels) == len(trace.table("kernels")) and kernels.range_id.notna().all()
    assert kernels.backward.any() and len(trace.view("steps")) == 4


@case
def other_threads() -> str:
    x, is_over = torch.zeros(8, device="cuda"), threading.Event()

    def launch() -> None:
        while not is_over.is_set():
            add(10, x)
            x.sum().item()

    threads = [threading.Thread(target=launch) for _ in range(3)]
    for thread in threads:
        thread.start()
    counts = []
    for _ in range(20):
        with cuscope.record() as trace:
            time.sleep(0.05)
        counts.append(len(trace.table("kernels")))
    is_over.set()
    for thread in threads:
        thread.join()
    assert min(counts) > 0
    return f"{min(counts)} to {max(counts)} kernels"


def refusal() -> str | None:
    try:
        recorded_adds(2, torch.empty(8, device="cuda"))
    except cuscope.BusyError as error:
        assert "torch.profiler" in str(error)
        return str(error)
    return None


def profiled_kernels(profile: Any) -> int:
    return sum(event.device_type.name == "CUDA" for event in profile.events())


@case
def inside_torch_profiler() -> str:
    x = torch.empty(8, device="cuda")
    with torch.profiler.profile(activities=CUDA) as profile:
        assert refusal()
        add(4, x)
        torch.cuda.synchronize()
    assert profiled_kernels(profile) == 4
    return f"afterwards: {refusal() or 'it records'}"


@case
def after_torch_profiler_teardown() -> str:
    os.environ["TEARDOWN_CUPTI"] = "1"
    x = torch.empty(8, device="cuda")
    recorded_adds(1, x)
    with torch.profiler.profile(activities=CUDA):
        add(4, x)
    time.sleep(1)
    add(4, x)
    torch.cuda.synchronize()
    time.sleep(1)
    return refusal() or "it records"


@case
def around_torch_profiler() -> str:
    x = torch.empty(8, device="cuda")
    with cuscope.record() as trace, torch.profiler.profile(activities=CUDA) as profile:
        add(4, x)
    assert len(trace.table("kernels")) == 4
    recorded_adds(3, x)
    return f"the profiler got {profiled_kernels(profile)} kernels"


@case
def under_the_command() -> None:
    x = torch.empty(8, device="cuda")
    add(3, x)
    if "CUSCOPE_OUTPUT" in os.environ:
        with cuscope.record(name="part") as trace:
            torch.cuda._sleep(SECOND // 4)
            add(5, x)
        add(4, x)
        assert len(trace.table("kernels")) == 6 and not trace.view("losses")
        return
    with tempfile.TemporaryDirectory() as folder:
        command = [sys.executable, __file__, "under_the_command"]
        subprocess.run(["cuscope", "record", "--quiet", "-o", folder, "--", *command], check=True)
        whole = cuscope.open(folder)
        assert [len(whole.table("kernels", range=it)) for it in (None, "part")] == [13, 6]


@case
def kernel_that_fails() -> None:
    x = torch.zeros(8, device="cuda")
    try:
        with cuscope.record() as trace:
            add(3, x)
            x.sum().item()
            x[torch.tensor([99], device="cuda")].item()
    except RuntimeError as error:
        assert "device-side assert" in str(error) and error.__context__ is None
    else:
        raise AssertionError("the failure did not reach the program")
    # CUPTI has no times for what it had not delivered before the failure.
    assert len(trace.table("kernels")) + len(trace.table("unfinished")) >= 5


@case
def cupy_and_jax() -> None:
    os.environ["XLA_PYTHON_CLIENT_PREALLOCATE"] = "false"
    import cupy
    import jax

    x, y, double = cupy.ones(8), jax.numpy.ones(8), jax.jit(lambda y: 2 * y)
    x += 1
    double(y)
    with cuscope.record() as trace:
        for _ in range(5):
            x += 1
            double(y)
    assert len(trace.table("kernels")) == 10 and "x += 1" in sources(trace), trace


def run(name: str) -> bool:
    command = ["timeout", "100", sys.executable, __file__, name]
    done = subprocess.run(command, capture_output=True, text=True, check=False)
    verdict = f"FAIL ({done.returncode})\n{done.stderr[-3000:]}" if done.returncode else "pass"
    print(f"{name:32}{verdict}  {done.stdout.strip()}", flush=True)
    return done.returncode == 0


if __name__ == "__main__":
    if len(sys.argv) > 1:
        print(CASES[sys.argv[1]]() or "")
    else:
        sys.exit(not all(list(ThreadPoolExecutor(len(CASES)).map(run, CASES))))
