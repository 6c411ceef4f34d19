"""Makes up a four-rank job in torch.profiler's format, with all that a query could get wrong.

Streams overlap, rank 2 straggles, rank 0 has two GPUs, a range nests in its namesake, the backward
pass comes from another thread, and some work has no launch, no range, no stack or no length.
"""

import json
import random
import sys
from contextlib import contextmanager
from pathlib import Path

RANKS, STEPS, LAYERS = 4, 6, 30
STEP_NS = 40_000_000
MAIN, AUTOGRAD = 100, 101


class Rank:
    def __init__(self, rank):
        self.rank, self.random = rank, random.Random(rank)
        self.events, self.stream_ends = [], {}
        self.now, self.thread = 1000, MAIN
        self.nodes = self.collectives = 0

    def event(self, category, name, start, end, pid, tid, **args):
        times = {"ts": start / 1000, "dur": (end - start) / 1000}
        self.events.append(
            {"ph": "X", "cat": category, "name": name, "pid": pid, "tid": tid, "args": args} | times
        )

    def pause(self, low, high):
        self.now += self.random.randint(low, high)

    @contextmanager
    def range(self, name, category="user_annotation", **args):
        start = self.now
        self.pause(100, 2000)
        yield
        self.pause(100, 2000)
        self.event(category, name, start, self.now, MAIN, self.thread, **args)
        self.pause(100, 2000)

    def python(self, name):
        return self.range(name, "python_function")

    def node(self, name, sequence, forward_thread):
        numbers = {"Sequence number": sequence, "Fwd thread id": forward_thread}
        return self.range(name, "cpu_op", **numbers)

    def launch(self, name, ns, category="kernel", device=0, stream=7, traced=True, end=0, **args):
        call = {"gpu_memcpy": "cudaMemcpyAsync", "gpu_memset": "cudaMemsetAsync"}
        args |= {"correlation": len(self.events) + 1}
        called = self.now
        self.pause(3000, 9000)
        if traced:
            function = call.get(category, "cudaLaunchKernel")
            self.event("cuda_runtime", function, called, self.now, MAIN, self.thread, **args)
        start = max(self.now, self.stream_ends.get(stream, 0)) + self.random.randint(500, 3000)
        self.stream_ends[stream] = end = end or start + int(ns * self.random.uniform(0.8, 1.3))
        self.event(category, name, start, end, device, stream, device=device, stream=stream, **args)
        self.pause(100, 2000)

    def all_reduce(self):
        self.stream_ends[20] = max(self.stream_ends.get(20, 0), self.stream_ends[7])
        details = {"Collective name": "allreduce", "Process Group Name": "0", "Group size": RANKS}
        # All ranks end it together, after the last has begun.
        end = self.now // STEP_NS * STEP_NS + 9_000_000 + self.collectives % 3 * 2_000_000
        self.collectives += 1
        details["Seq"] = self.collectives
        self.launch("ncclDevKernel_AllReduce_Sum_f32_RING_LL", 0, stream=20, end=end, **details)

    def layer(self, prefix):
        with self.range(f"{prefix}::linear", "cpu_op"), self.range("aten::addmm", "cpu_op"):
            self.launch("void gemm<float, 128>(float*, ncclInfo)", 90_000)
            self.launch("Memset (Device)", 2000, "gpu_memset", stream=9, bytes=4096)
        with self.range("aten::add", "cpu_op"):
            for _ in range(4):
                self.launch("elementwise", 4000)
        with self.range("aten::view", "cpu_op"):
            pass

    def forward(self):
        self.nodes += 1
        with (
            self.python("nn.Module: Linear_0"),
            self.python("torch/nn/modules/linear.py(114): forward"),
            self.node("Layer", self.nodes, 0),
        ):
            self.layer("aten")

    def step(self):
        with self.range("load"), self.python("data.py(3): load"):
            self.pause(0, 1_500_000 if self.rank == 2 else 200_000)
        self.launch("Memcpy HtoD (Pinned -> Device)", 300_000, "gpu_memcpy", 0, 9, bytes=1 << 23)
        with self.range("block"):
            self.launch("it's empty, naïve", 0)
            with self.range("block"), self.python("models/net.py(7): block"):
                for _ in range(LAYERS):
                    self.forward()
        with self.range("backward"), self.python("torch/_tensor.py(576): backward"):
            self.thread = AUTOGRAD
            for layer in range(1, LAYERS + 1):
                with self.node("LayerBackward", self.nodes + 1 - layer, 1):
                    self.layer("autograd")
                    if layer % 10 == 0:
                        self.all_reduce()
            self.thread = MAIN
        if self.rank == 0:
            self.launch("evaluate", 500_000, device=1, stream=30)
        self.launch("Memcpy DtoH (Device -> Pageable)", 3000, "gpu_memcpy", bytes=4)

    def run(self):
        self.launch("initialize", 50_000, traced=False)
        self.launch(f"only_on_rank_{self.rank}", 20_000)
        for step in range(1, STEPS + 1):
            self.now = step * STEP_NS
            with self.range(f"ProfilerStep#{step}"), self.python("train.py(40): <module>"):
                self.step()
        return {
            "baseTimeNanoseconds": 1_790_000_000_000_000_001,
            "distributedInfo": {"rank": self.rank, "world_size": RANKS},
            "traceEvents": self.events,
        }


folder = Path(sys.argv[1])
folder.mkdir()
for number in range(RANKS):
    (folder / f"rank-{number}.json").write_text(json.dumps(Rank(number).run()))
