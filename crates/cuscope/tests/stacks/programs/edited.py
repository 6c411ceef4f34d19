"""Edits its own file before it starts CUDA."""

import pathlib
import time

import gpu

time.sleep(1.5)
pathlib.Path(__file__).write_text("another_line()\n" * 20)
gpu.launch_here()
