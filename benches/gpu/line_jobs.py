"""Unannotated programs whose lines `lines.py` checks: line_jobs.py NAME."""

import gc
import io
import sys
import time
from collections.abc import Callable

STEPS = 20


def training(mode: str | None = None) -> Callable[[], None]:
    import line_model
    import torch

    model, optimizer, tokens = line_model.make()
    forward = torch.compile(model, mode=mode) if mode else model

    def step() -> None:
        optimizer.zero_grad()
        loss = forward(tokens)
        loss.backward()
        optimizer.step()

    return step


def repeat(step: Callable[[], object]) -> None:
    import torch

    for _ in range(STEPS):
        step()
    torch.cuda.synchronize()


def eager() -> None:
    from labels import labelled

    step = training()
    repeat(step)
    with labelled():
        repeat(step)


def graph() -> None:
    """Runs one labelled step, whose kernels each replay repeats."""
    import torch
    from labels import labelled

    step, captured = training(), torch.cuda.CUDAGraph()
    with torch.cuda.stream(torch.cuda.Stream()):
        step()
        with labelled():
            step()
    with torch.cuda.graph(captured):
        step()
    repeat(captured.replay)


def compiled() -> None:
    repeat(training("default"))


def reduce_overhead() -> None:
    repeat(training("reduce-overhead"))


def pauses() -> None:
    """Leaves the GPU idle in four ways in each step."""
    import torch

    class Slow(torch.utils.data.Dataset):  # type: ignore[misc]
        def __len__(self) -> int:
            return 4 * STEPS

        def __getitem__(self, index: int) -> torch.Tensor:
            return torch.tensor(sum(range(400_000)))  # pause

    step, weights = training(), torch.ones(1 << 22)
    for _ in torch.utils.data.DataLoader(Slow(), batch_size=4):
        step()
        time.sleep(0.03)  # pause
        step()
        gc.collect()  # pause
        step()
        torch.save(weights, io.BytesIO())  # pause
        step()


if __name__ == "__main__":
    globals()[sys.argv[1]]()
