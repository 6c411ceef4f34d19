"""Captures a graph, and replays it each time that the test lets it go on."""

import gpu


def step():
    first = gpu.capture()
    second = gpu.capture()
    return [first, second]


lines = step()
graph = gpu.instantiate(len(lines))
gpu.pause()
gpu.replay(graph, lines)
