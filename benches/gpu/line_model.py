"""A small GPT as people write one by hand, for the checks of source lines."""

import torch
from torch import nn
from torch.nn import functional

WIDTH, HEADS, LAYERS, BATCH, CONTEXT, WORDS = 512, 8, 3, 16, 256, 4096


class Block(nn.Module):  # type: ignore[misc]
    def __init__(self) -> None:
        super().__init__()
        self.first_norm, self.second_norm = nn.LayerNorm(WIDTH), nn.LayerNorm(WIDTH)
        self.project, self.mix = nn.Linear(WIDTH, 3 * WIDTH), nn.Linear(WIDTH, WIDTH)
        self.widen, self.narrow = nn.Linear(WIDTH, 4 * WIDTH), nn.Linear(4 * WIDTH, WIDTH)

    def forward(self, state: torch.Tensor) -> torch.Tensor:
        normal = self.first_norm(state)
        projected = self.project(normal)  # matmul
        parts = projected.split(WIDTH, dim=2)
        query, key, value = [it.view(BATCH, CONTEXT, HEADS, -1).transpose(1, 2) for it in parts]
        seen = functional.scaled_dot_product_attention(query, key, value)  # attention
        seen = seen.transpose(1, 2).reshape(BATCH, CONTEXT, WIDTH)
        state = state + self.mix(seen)  # matmul
        normal = self.second_norm(state)
        wide = self.widen(normal)  # matmul
        wide = functional.gelu(wide)
        return state + self.narrow(wide)  # matmul


class Model(nn.Module):  # type: ignore[misc]
    def __init__(self) -> None:
        super().__init__()
        self.embed, self.head = nn.Embedding(WORDS, WIDTH), nn.Linear(WIDTH, WORDS)
        self.blocks = nn.ModuleList(Block() for _ in range(LAYERS))

    def forward(self, tokens: torch.Tensor) -> torch.Tensor:
        state = self.embed(tokens[:, :-1])
        for block in self.blocks:
            state = block(state)
        scores = self.head(state)  # matmul
        return functional.cross_entropy(scores.view(-1, WORDS), tokens[:, 1:].reshape(-1))


def make() -> tuple[Model, torch.optim.Optimizer, torch.Tensor]:
    torch.manual_seed(0)
    with torch.device("cuda"):
        model, tokens = Model().bfloat16(), torch.randint(WORDS, (BATCH, CONTEXT + 1))
    return model, torch.optim.AdamW(model.parameters(), fused=True, capturable=True), tokens
