"""Small programs that do not use cuscope, for programs.py to record: `plain_programs.py NAME`."""

import ctypes
import multiprocessing
import os
import sys

LAUNCHES = 200


def pytorch() -> None:
    import torch

    model = torch.nn.Sequential(torch.nn.Linear(256, 256), torch.nn.GELU()).cuda()
    batch = torch.ones(64, 256, device="cuda")
    for _ in range(LAUNCHES):
        with torch.cuda.nvtx.range("forward"):
            loss = model(batch).sum()
        with torch.cuda.nvtx.range("backward"):
            loss.backward()
    torch.cuda.synchronize()


def jax() -> None:
    os.environ["XLA_PYTHON_CLIENT_PREALLOCATE"] = "false"
    import jax

    step, state = jax.jit(lambda x: jax.numpy.sin(x) / x.sum()), jax.numpy.ones((512, 512))
    for _ in range(LAUNCHES):
        state = step(state)
    state.block_until_ready()


def cupy() -> None:
    import cupy

    state = cupy.ones(1 << 16)
    for _ in range(LAUNCHES):
        state = cupy.sqrt(state + 1)
    state.get()


def triton() -> None:
    import torch
    import triton
    import triton.language as tl

    # Triton looks a kernel's names up in the globals, and takes no annotation but its own types.
    globals()["tl"] = tl

    def double(values):  # type: ignore[no-untyped-def]
        places = values + tl.arange(0, 128)
        tl.store(places, 2 * tl.load(places))

    kernel, values = triton.jit(double), torch.zeros(128, device="cuda")
    for _ in range(LAUNCHES):
        kernel[(1,)](values)
    torch.cuda.synchronize()


def expandable_segments() -> None:
    """Maps and unmaps 2 GiB around each kernel."""
    os.environ["PYTORCH_CUDA_ALLOC_CONF"] = "expandable_segments:True"
    import torch

    for _ in range(40):
        torch.ones(2 << 30, dtype=torch.uint8, device="cuda")
        torch.cuda.empty_cache()
    torch.cuda.synchronize()


def worker() -> None:
    """Launches exactly LAUNCHES kernels."""
    import torch

    values = torch.empty(1024, device="cuda")
    for _ in range(LAUNCHES):
        values.add_(1)
    torch.cuda.synchronize()


def forked() -> None:
    """Two workers that end by `_exit`, forked before CUDA starts, and one idle child after."""
    import torch  # noqa: F401  (so that the workers need not import it)

    for process in [multiprocessing.get_context("fork").Process(target=worker) for _ in range(2)]:
        process.start()
        process.join()
    worker()
    if (child := os.fork()) == 0:
        sys.exit()
    os.waitpid(child, 0)


def spawned() -> None:
    process = multiprocessing.get_context("spawn").Process(target=worker)
    process.start()
    process.join()


def cuda_first() -> None:
    ctypes.CDLL("libcuda.so.1").cuInit(0)
    worker()


def profiled(cuda_starts_first: bool = False) -> None:
    import torch

    if cuda_starts_first:
        torch.cuda.init()
    with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CUDA]):
        worker()
    worker()


def profiled_later() -> None:
    profiled(cuda_starts_first=True)


if __name__ == "__main__":
    globals()[sys.argv[1]]()
