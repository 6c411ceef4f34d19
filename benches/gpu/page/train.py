"""Trains a small transformer, and evaluates it now and then. It has two mistakes to find.

record.sh records it for the page's tests, as it is and with the lines edited that end in `mistake`.
Some names and comments are markup, which the page has to show as text.
"""

import time

import torch
from torch import nn
from torch.cuda import nvtx
from torch.nn import functional

WIDTH, HEADS, LAYERS, VOCABULARY = 1024, 16, 4, 8192


class Block(nn.Module):  # type: ignore[misc]
    def __init__(self) -> None:
        super().__init__()
        self.norm = nn.LayerNorm(WIDTH)
        self.project = nn.Linear(WIDTH, 3 * WIDTH)
        self.widen = nn.Linear(WIDTH, 4 * WIDTH)
        self.narrow = nn.Linear(4 * WIDTH, WIDTH)

    def forward(self, state: torch.Tensor) -> torch.Tensor:
        heads = self.project(self.norm(state)).unflatten(2, (3, HEADS, -1)).permute(2, 0, 3, 1, 4)
        attended = functional.scaled_dot_product_attention(*heads, is_causal=True)
        state = state + attended.transpose(1, 2).flatten(2)
        wide = self.widen(self.norm(state))
        wide = 0.5 * wide * (1 + torch.tanh(0.8 * (wide + 0.045 * wide**3)))  # mistake
        return state + self.narrow(wide)  # </script><img src=x onerror="window.injected=1">


def load_batch() -> torch.Tensor:
    time.sleep(0.03)  # mistake
    return torch.randint(VOCABULARY, (16, 513)).pin_memory().cuda(non_blocking=True)


def loss_of(model: nn.Module, batch: torch.Tensor) -> torch.Tensor:
    scores = model(batch[:, :-1])
    return functional.cross_entropy(scores.flatten(0, 1), batch[:, 1:].flatten())


def main() -> None:
    blocks = (Block() for _ in range(LAYERS))
    model = nn.Sequential(nn.Embedding(VOCABULARY, WIDTH), *blocks, nn.Linear(WIDTH, VOCABULARY))
    model = model.cuda().bfloat16()
    optimizer = torch.optim.AdamW(model.parameters(), fused=True)
    for step in range(24):
        with nvtx.range(f"step {step}"):
            batch = load_batch()
            with nvtx.range("forward"):
                loss = loss_of(model, batch)
            with nvtx.range("backward"):
                loss.backward()
            with nvtx.range("update <svg onload='window.injected=1'> &amp;"):
                optimizer.step()
                optimizer.zero_grad()
            if step % 4 == 3:
                with nvtx.range("evaluate"), torch.no_grad():
                    print(sum(loss_of(model, batch) for _ in range(6)) / 6)
    torch.cuda.synchronize()


if __name__ == "__main__":
    main()
