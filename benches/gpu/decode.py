"""A launch-bound loop: a GPT-2-sized model decodes one token at a time. A unit is a token."""

import torch
from torch.nn import functional
from turns import take_turns

WIDTH, HEADS, LAYERS, CONTEXT = 768, 12, 12, 256


def random(*shape: int) -> torch.Tensor:
    return 0.02 * torch.randn(shape, device="cuda", dtype=torch.bfloat16)


class Block:
    """One transformer layer with its cache of keys and values."""

    def __init__(self) -> None:
        self.attend, self.mix = random(3 * WIDTH, WIDTH), random(WIDTH, WIDTH)
        self.widen, self.narrow = random(4 * WIDTH, WIDTH), random(WIDTH, 4 * WIDTH)
        self.keys = random(1, HEADS, CONTEXT, WIDTH // HEADS)
        self.values = random(1, HEADS, CONTEXT, WIDTH // HEADS)

    def __call__(self, state: torch.Tensor) -> torch.Tensor:
        projected = functional.linear(functional.layer_norm(state, (WIDTH,)), self.attend)
        query, key, value = projected.view(3, 1, HEADS, 1, -1)
        self.keys[:, :, -1:].copy_(key)
        self.values[:, :, -1:].copy_(value)
        attended = functional.scaled_dot_product_attention(query, self.keys, self.values)
        state = state + functional.linear(attended.reshape(1, WIDTH), self.mix)
        wide = functional.linear(functional.layer_norm(state, (WIDTH,)), self.widen)
        return state + functional.linear(functional.gelu(wide), self.narrow)


def main() -> None:
    torch.manual_seed(0)
    blocks, embedding = [Block() for _ in range(LAYERS)], random(1, WIDTH)

    def token() -> object:
        state = embedding
        for block in blocks:
            state = block(state)
        return state.argmax().item()

    with torch.no_grad():
        take_turns(token)


if __name__ == "__main__":
    main()
