"""Writes a seeded two-rank training job in torch.profiler's JSON, with hostile kernel names.

usage: job.py FOLDER
"""

import json
import random
import sys
from pathlib import Path
from typing import Any

HOSTILE = [
    "</script><script>window.injected=1</script>",
    '"><img src=x onerror="window.injected=1">',
    "</title></td></table><svg onload='window.injected=1'>&amp;<!--",
    'say "rank": 7 \\ twice',
    "ядро 核 🚀",
]
KERNELS = HOSTILE + [f"void scale<float, {index}>(float*, int)" for index in range(15)]
ALL_REDUCE = "ncclKernel_AllReduce_RING_LL_Sum_float(ncclDevComm*, unsigned long, ncclWork*)"


class Rank:
    """One thread that launches work, with times in nanoseconds."""

    def __init__(self, rank: int) -> None:
        self.random = random.Random(rank)
        self.events: list[dict[str, Any]] = []
        self.now = 1_000_000
        self.free: dict[int, int] = {}

    def add(self, category: str, name: str, start: int, end: int, **args: int) -> None:
        pid, tid = (0, args["stream"]) if "stream" in args else (100, 100)
        times = {"ts": start / 1000, "dur": (end - start) / 1000}
        self.events.append(
            {"ph": "X", "cat": category, "name": name, "pid": pid, "tid": tid, "args": args} | times
        )

    def call(self, name: str, length: int) -> int:
        correlation = len(self.events) + 1
        self.add("cuda_runtime", name, self.now, self.now + length, correlation=correlation)
        self.now += length + 1000
        return correlation

    def launch(self, call: str, category: str, name: str, stream: int, usual: int) -> None:
        correlation = self.call(call, 4000)
        # Some work starts before that ahead of it has ended, as dependent launches allow.
        start = max(self.now, self.free.get(stream, 0) + self.random.randint(-500, 2000))
        self.free[stream] = end = start + self.random.randint(usual, 2 * usual)
        self.add(category, name, start, end, device=0, stream=stream, correlation=correlation)

    def step(self, number: int) -> None:
        start = self.now
        self.launch("cudaMemcpyAsync", "gpu_memcpy", "Memcpy HtoD (Pinned -> Device)", 7, 90_000)
        for index, name in enumerate(KERNELS * 3):
            self.launch("cudaLaunchKernel", "kernel", name, 7, 30_000 // (1 + index % 20))
        self.launch("cudaLaunchKernel", "kernel", ALL_REDUCE, 20, 600_000)
        waiting, done = self.now, max(self.free.values())
        correlation = self.call("cudaStreamSynchronize", done - waiting)
        self.add("cuda_sync", "Stream Sync", waiting, done, stream=20, correlation=correlation)
        self.add("user_annotation", f"step {number}", start, self.now)
        self.now = start + 3_000_000


def main() -> None:
    folder = Path(sys.argv[1])
    folder.mkdir(parents=True)
    for number in range(2):
        rank = Rank(number)
        for step in range(6):
            rank.step(step)
        trace = {
            "distributedInfo": {"rank": number, "world_size": 2},
            "baseTimeNanoseconds": 1_760_000_000_000_000_000,
            "traceEvents": rank.events,
        }
        (folder / f"{number}.json").write_text(json.dumps(trace))


if __name__ == "__main__":
    main()
