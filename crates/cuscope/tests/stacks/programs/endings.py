"""Forks before and after CUDA starts, and exits while daemon threads launch from deep stacks."""

import atexit  # noqa: F401 (as in any program that logs)
import os
import threading

import gpu


def in_child(work):
    if (child := os.fork()) == 0:
        work()
        os._exit(0)
    assert os.waitpid(child, 0)[1] == 0


def launch_for_ever(started, depth):
    if depth:
        launch_for_ever(started, depth - 1)
    started.set()
    while True:
        gpu.launch_as(0)


in_child(lambda: gpu.launch_here())
next(gpu.numbers)
gpu.launch_here()
in_child(lambda: gpu.launch_as(0))
gpu.launch_here()
for _ in range(4):
    started = threading.Event()
    threading.Thread(target=launch_for_ever, args=(started, 300), daemon=True).start()
    started.wait()
