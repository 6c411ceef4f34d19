"""Starts the ranks of a job on one card, under torchrun or with `mp.spawn`."""

import datetime
import os
import signal
from collections.abc import Callable

import torch
import torch.distributed as dist
import torch.multiprocessing as mp

LIMIT_SECONDS = 120


def join(rank: int, size: int, train: Callable[[int, int], None]) -> None:
    signal.alarm(LIMIT_SECONDS)
    # NCCL refuses two ranks on one card unless they seem to be on different hosts.
    os.environ.update(NCCL_HOSTID=f"rank-{rank}", NCCL_SOCKET_IFNAME="lo")
    torch.cuda.set_device(0)
    dist.init_process_group(
        "nccl",
        rank=rank,
        world_size=size,
        timeout=datetime.timedelta(seconds=int(os.environ.get("TIMEOUT", LIMIT_SECONDS))),
        device_id=torch.device("cuda:0") if "EAGER" in os.environ else None,
    )
    train(rank, size)
    dist.destroy_process_group()


def launch(train: Callable[[int, int], None]) -> None:
    if "TORCHELASTIC_RUN_ID" in os.environ:
        join(int(os.environ["RANK"]), int(os.environ["WORLD_SIZE"]), train)
    else:
        size = int(os.environ["SPAWN"])
        mp.spawn(join, args=(size, train), nprocs=size)
