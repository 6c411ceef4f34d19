"""Has nodes of autograd launch. With `late`, PyTorch is imported after CUDA has started."""

import sys
import time
from concurrent.futures import ThreadPoolExecutor

import gpu
from gpu import launch_in_backward as marked

if "late" in sys.argv:
    gpu.launch_here()

import torch
from torch.utils.checkpoint import checkpoint

gpu.launch_here()
if "late" in sys.argv:
    time.sleep(1)


class Custom(torch.autograd.Function):
    @staticmethod
    def forward(context, values):
        return values.clone()

    @staticmethod
    def backward(context, gradient):
        gpu.launch_as(gpu.expect(line=gpu.here(), backward=True))
        return gradient


def first(values):
    values = marked(values @ values)
    # These launch nothing on the way forward.
    half = marked(values[:2])
    return marked(half.t())


def second(values):
    values = marked(values.sin())
    values = marked(values.cos())
    return Custom.apply(values)


def block(values):
    return marked(values.exp()) if torch.is_grad_enabled() else values.exp()


def step():
    weight = torch.ones(4, 4, requires_grad=True)
    # Two threads number their nodes alike.
    with ThreadPoolExecutor(1) as one, ThreadPoolExecutor(1) as other:
        parts = [one.submit(first, weight), other.submit(second, weight)]
        loss = sum(part.result().sum() for part in parts)
    loss = loss + checkpoint(block, torch.ones(2, requires_grad=True), use_reentrant=True).sum()
    gpu.launch_on_accumulation(weight, gpu.here() + 1)
    loss.backward()
    gpu.launch_here()


for _ in range(3):
    step()
