"""A GPU-bound loop: a transformer of 200 million weights trains. A unit is a step."""

from collections.abc import Callable

import torch
from turns import take_turns

WIDTH, HEADS, LAYERS, BATCH, CONTEXT = 2048, 16, 4, 16, 1024


def make_step() -> Callable[[], object]:
    torch.manual_seed(0)
    with torch.device("cuda"):
        layer = torch.nn.TransformerEncoderLayer(WIDTH, HEADS, 4 * WIDTH, batch_first=True)
        model = torch.nn.TransformerEncoder(layer, LAYERS).bfloat16()
        batch = torch.randn(BATCH, CONTEXT, WIDTH, dtype=torch.bfloat16)
    optimizer = torch.optim.AdamW(model.parameters(), fused=True)

    def step() -> object:
        with torch.cuda.nvtx.range("forward"):
            loss = model(batch).float().square().mean()
        with torch.cuda.nvtx.range("backward"):
            loss.backward()
        optimizer.step()
        optimizer.zero_grad()
        return loss.item()

    return step


if __name__ == "__main__":
    take_turns(make_step())
