"""Captures a graph, and replays it after each pause."""

import gpu


def step():
    first = gpu.capture()
    second = gpu.capture()
    return [first, second]


lines = step()
graph = gpu.instantiate(len(lines))
gpu.pause()
gpu.replay(graph, lines)
