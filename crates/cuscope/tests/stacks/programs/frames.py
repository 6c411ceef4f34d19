"""Launches from every kind of frame."""

import asyncio
import atexit
import gc
import os
import threading

from gpu import launch


class Layer:
    def forward(self, depth):
        if depth:
            return self.forward(depth - 1)
        return [launch() for _ in range(2)]

    @property
    def weight(self):
        launch()

    def __init__(self):
        launch()

    def __del__(self):
        launch()


def generate():
    launch()
    yield from (launch() for _ in range(2))
    try:
        yield
    finally:
        launch()


async def serve():
    await asyncio.sleep(0)
    launch()


def statements():
    sorted(
        [1, 2],
        key=lambda _: launch() or 0,
    )
    try:
        raise ValueError
    except ValueError:
        launch()
    for _ in range(3):
        launch()


def short_lived():
    """Code objects that get each other's addresses."""
    for index in range(300):
        exec(compile("\n" * (index % 7) + "launch()", f"<short {index % 3}>", "exec"))
        exec(compile(f"def f{index % 2}(): launch()\nf{index % 2}()", "<named>", "exec"), globals())


def far_lines_and_odd_names():
    exec(compile("x = 0\n" * 400 + "launch()" + "\n" * 9000 + "launch()", "<far>", "exec"))
    for name in ["café", "ядро", "核🚀", os.fsdecode(b"caf\xe9")]:
        exec(
            compile("def größe_ß_核(): launch()\ngröße_ß_核()", f"/{name}/a.py", "exec"), globals()
        )


def everything():
    layer = Layer()
    layer.forward(40)
    _ = layer.weight
    layer.cycle = layer
    del layer
    gc.collect()
    generator = generate()
    for _ in range(3):
        next(generator)
    generator.close()
    asyncio.run(serve())
    # Often enough for the interpreter to specialize the bytecode.
    for _ in range(30):
        statements()
        Layer()
    short_lived()
    far_lines_and_odd_names()


atexit.register(launch)
everything()
threads = [threading.Thread(target=everything) for _ in range(4)]
for thread in threads:
    thread.start()
for thread in threads:
    thread.join()
# What is launched while Python shuts down gets no stack.
gc.collect()
