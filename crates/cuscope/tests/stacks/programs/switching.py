"""Launches from greenlets and from a second interpreter."""

import _xxsubinterpreters as interpreters
import gpu
import greenlet


def work():
    for _ in range(3):
        gpu.launch()
        main.switch()


main, others = greenlet.getcurrent(), [greenlet.greenlet(work) for _ in range(2)]
for other in 4 * others:
    other.switch()
    gpu.launch()

second = interpreters.create(isolated=False)
interpreters.run_string(second, "import gpu\ngpu.numbers = iter([1000])\ngpu.launch()")
interpreters.destroy(second)
gpu.launch()
