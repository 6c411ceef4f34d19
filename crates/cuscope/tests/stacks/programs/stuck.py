"""Leaves one thread asleep and one busy, for at most two minutes."""

import threading
import time

import gpu


def spin():
    deadline = time.monotonic() + 120
    while time.monotonic() < deadline:
        sum(range(100))


def load():
    time.sleep(120)  # asleep


gpu.launch_as(1)
threading.Thread(target=spin).start()
threading.Thread(target=load).start()
gpu.pause()
