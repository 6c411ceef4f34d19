"""Launches from a function that Inductor compiles, on the way forward and back."""

import gpu
import torch
from operators import launch

FIRST = gpu.here() + 6
for line in (FIRST, FIRST + 6):
    gpu.expect(line=line), gpu.expect(line=line, backward=True)


def inner(values):
    return launch(values, 1)


@torch.compile
def model(values):
    values = inner(values)
    return launch(values, 3)


gpu.cuda.cuInit(0)
model(torch.ones(4, requires_grad=True)).backward(torch.ones(4))
