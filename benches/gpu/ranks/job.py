"""Trains a small transformer with DDP or FSDP, in which one rank may have a fault.

The variables WRAP, FAULT and GUILTY choose. A comment names the line that a report has to find.
"""

import json
import os
import signal
import sys
import time
from pathlib import Path

import torch
import torch.distributed as dist
from launch import launch
from torch.distributed.fsdp import fully_shard

FAULTY_STEP = 12
CYCLES_A_SECOND = 2_000_000_000


def build() -> torch.nn.Module:
    layers = [torch.nn.TransformerEncoderLayer(128, 4, 256, batch_first=True) for _ in range(2)]
    model = torch.nn.Sequential(*layers).cuda()
    if os.environ["WRAP"] == "ddp":
        return torch.nn.parallel.DistributedDataParallel(model)
    for module in [*layers, model]:
        fully_shard(module)
    return model


def misbehave(fault: str, step: int, matrix: torch.Tensor) -> None:
    if fault == "sleep":
        time.sleep(0.06)  # sleep
    elif fault == "extra-work":
        for _ in range(8):
            matrix @ matrix  # extra-work
    elif step != FAULTY_STEP:
        return
    elif fault == "spin":
        torch.cuda._sleep(40 * CYCLES_A_SECOND)  # spin
    elif fault == "wrong-operation":
        dist.broadcast(matrix, src=0)  # wrong-operation
    elif fault == "raise":
        raise ValueError("a fault on purpose")
    elif fault == "stuck":
        time.sleep(100)  # stuck
    elif fault == "exit":
        os._exit(1)  # exit
    elif fault == "return":
        sys.exit(0)
    elif fault == "kill":
        os.kill(os.getpid(), signal.SIGKILL)


def train(rank: int, size: int) -> None:
    fault = os.environ["FAULT"] if str(rank) == os.environ["GUILTY"] else ""
    folder = Path(os.environ["FOLDER"])
    matrix = torch.randn(4096, 4096, device="cuda")
    if fault == "stuck-early":
        (folder / "ready").touch()
        time.sleep(100)  # stuck-early
    model = build()
    optimizer = torch.optim.AdamW(model.parameters(), fused=True)
    batch = torch.randn(16, 64, 128, device="cuda")
    for step in range(int(os.environ["STEPS"])):
        if step == FAULTY_STEP:
            (folder / "ready").touch()
        misbehave(fault, step, matrix)
        if os.environ["FAULT"] == "slow":
            torch.cuda._sleep(CYCLES_A_SECOND // (20 if fault else 500))  # slow
        loss = model(batch).square().mean()
        loss.backward()
        optimizer.step()
        optimizer.zero_grad()
        is_due = step == FAULTY_STEP
        totals = loss.detach().repeat(4096 if fault == "wrong-size" and is_due else 1024)
        if not (fault == "skip" and is_due):
            dist.all_reduce(totals)  # skip wrong-size
        totals[0].item()
    write_issued(folder / f"issued-{rank}.json")


def write_issued(path: Path) -> None:
    """Writes the operation and the bytes of each collective that PyTorch's flight recorder saw."""
    widths = {"Float": 4, "Int": 4, "Long": 8, "Byte": 1}
    names = {"_all_gather_base": "allgather", "_reduce_scatter_base": "reducescatter"}
    issued = []
    for entry in json.loads(torch._C._distributed_c10d._dump_nccl_trace_json())["entries"]:
        name = entry["profiling_name"].removeprefix("nccl:")
        name = names.get(name, name).replace("_", "")
        side = "output" if name == "reducescatter" else "input"
        elements = torch.Size(entry[f"{side}_sizes"][0]).numel()
        issued.append([name, elements * widths[entry[f"{side}_dtypes"][0]]])
    path.write_text(json.dumps(issued))


if __name__ == "__main__":
    launch(train)
