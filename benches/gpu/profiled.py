#!/usr/bin/env python3
"""Runs a small job under another profiler: `profiled.py jax|torch FOLDER`."""

import sys
import time
from typing import Any

JAX_STEPS = 6
WINDOWS = 3
WINDOW_STEPS = 4


def run_jax(folder: str) -> None:
    import jax
    import jax.numpy as jnp
    import numpy

    def loss(weights: list[Any], batch: Any) -> Any:
        for layer in weights:
            batch = jax.nn.gelu(batch @ layer)
        return jnp.mean(batch**2)

    def update(weights: list[Any], batch: Any) -> tuple[list[Any], Any]:
        value, gradients = jax.value_and_grad(loss)(weights, batch)
        return [layer - 0.01 * it for layer, it in zip(weights, gradients)], value

    compiled = jax.jit(update)
    weights = [jnp.full((1024, 1024), 0.001) for _ in range(3)]
    batch = numpy.ones((2048, 1024), numpy.float32)
    for _ in range(3):
        weights, value = compiled(weights, jax.device_put(batch))
    float(value)
    with jax.profiler.trace(folder, create_perfetto_trace=True):
        for step in range(JAX_STEPS):
            with jax.profiler.StepTraceAnnotation("train", step_num=step):
                with jax.profiler.TraceAnnotation("load"):
                    time.sleep(0.005)
                    on_gpu = jax.device_put(batch)
                weights, value = compiled(weights, on_gpu)
                float(value)


def run_torch(folder: str) -> None:
    import torch
    from torch import profiler

    held = torch.empty(1 << 30, dtype=torch.uint8, device="cuda")
    model = torch.nn.Sequential(*(torch.nn.Linear(4096, 4096) for _ in range(4))).cuda()
    batch = torch.ones(4096, 4096, device="cuda")
    schedule = profiler.schedule(wait=20, warmup=2, active=WINDOW_STEPS, repeat=WINDOWS)
    save = profiler.tensorboard_trace_handler(folder)
    with profiler.profile(
        schedule=schedule, on_trace_ready=save, profile_memory=True, with_stack=True
    ) as profile:
        for _ in range(WINDOWS * (22 + WINDOW_STEPS)):
            with profiler.record_function('the "forward" pass'):
                loss = model(batch).mean()
            loss.backward()
            loss.item()
            profile.step()
    del held
    print(torch.cuda.max_memory_allocated())


if __name__ == "__main__":
    {"jax": run_jax, "torch": run_torch}[sys.argv[1]](sys.argv[2])
