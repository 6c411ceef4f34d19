"""Issues every kind of collective on four ranks: alone, in groups, in subgroups and in a graph."""

import json
import os
from pathlib import Path

import torch
import torch.distributed as dist
from launch import launch

REPLAYS = 5


def floats(count: int) -> torch.Tensor:
    return torch.ones(count, device="cuda")


def train(rank: int, size: int) -> None:
    issued: list[tuple[str, int]] = []
    pairs = [dist.new_group([first, first + 2]) for first in range(2)]
    after, before = (rank + 1) % size, (rank - 1) % size
    for _ in range(3):
        dist.all_reduce(floats(1000))
        dist.broadcast(floats(200), src=1)
        dist.reduce(floats(300), dst=2)
        dist.all_gather_into_tensor(floats(50 * size), floats(50))
        dist.reduce_scatter_tensor(floats(60), floats(60 * size))
        dist.all_reduce(floats(80), group=pairs[rank % 2])
        issued += [("allreduce", 4000), ("broadcast", 800), ("reduce", 1200), ("allgather", 200)]
        issued += [("reducescatter", 240), ("allreduce", 320)]

        # PyTorch's all-to-all fails on a communicator that does not block.
        if "TORCH_NCCL_USE_COMM_NONBLOCKING" not in os.environ:
            dist.all_to_all_single(floats(70 * size), floats(70 * size))
            issued.append(("alltoall", 280))

        with dist._coalescing_manager():
            dist.all_reduce(floats(10))
            dist.all_reduce(floats(20))
        send, receive = (
            dist.P2POp(dist.isend, floats(90), after),
            dist.P2POp(dist.irecv, floats(90), before),
        )
        for work in dist.batch_isend_irecv([send, receive]):
            work.wait()
        issued += [("allreduce", 40), ("allreduce", 80), ("send", 360), ("recv", 360)]

        if rank % 2 == 0:
            dist.send(floats(110), rank + 1)
        else:
            dist.recv(floats(110), rank - 1)
        issued.append(("recv" if rank % 2 else "send", 440))
        torch.cuda.synchronize()

    graph, first, second = torch.cuda.CUDAGraph(), floats(500), floats(600)
    with torch.cuda.graph(graph, capture_error_mode="thread_local"):
        dist.all_reduce(first)
        second.mul_(2)
        dist.all_reduce(second)
    for _ in range(REPLAYS):
        graph.replay()
        dist.all_reduce(floats(700))
        issued += [("allreduce", 2000), ("allreduce", 2400), ("allreduce", 2800)]
    torch.cuda.synchronize()
    del graph
    (Path(os.environ["FOLDER"]) / f"issued-{rank}.json").write_text(json.dumps(issued))


if __name__ == "__main__":
    launch(train)
