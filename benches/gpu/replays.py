"""Replays a server's decode step as one CUDA graph, in two sizes.

It answers a first line of input when it is ready. For each further line `SIZE AHEAD STEPS` it runs that
many steps, waits after every AHEAD of them, and prints `turn STEPS SECONDS`.
"""

import sys
import time

import torch
from torch.nn import functional

BATCH, CONTEXT, HEAD = 8, 512, 128
# Width, inner width and layers. The first has the layers of a model of 8B weights.
SIZES = {"8B": (4096, 14336, 8), "0.5B": (1024, 4096, 24)}


def random(*shape: int) -> torch.Tensor:
    return torch.randn(shape, device="cuda", dtype=torch.bfloat16) / 50


class Layer:
    """Grouped-query attention over a full cache, and a gated feed-forward block."""

    def __init__(self, width: int, inner: int) -> None:
        self.width, self.shared = width, width // 4
        self.project, self.output = random(width + 2 * self.shared, width), random(width, width)
        self.up, self.down = random(2 * inner, width), random(width, inner)
        self.cache = random(BATCH, self.shared // HEAD, CONTEXT, HEAD)

    def __call__(self, hidden: torch.Tensor) -> torch.Tensor:
        projected = functional.rms_norm(hidden, [self.width]) @ self.project.T
        query, _, value = projected.split([self.width, self.shared, self.shared], dim=1)
        self.cache[:, :, -1] = value.view(BATCH, -1, HEAD)
        attended = functional.scaled_dot_product_attention(
            query.view(BATCH, -1, 1, HEAD), self.cache, self.cache, enable_gqa=True
        )
        hidden = hidden + attended.reshape(BATCH, self.width) @ self.output.T
        gate, linear = (functional.rms_norm(hidden, [self.width]) @ self.up.T).chunk(2, dim=1)
        return hidden + (functional.silu(gate) * linear) @ self.down.T


class Decoder:
    def __init__(self, width: int, inner: int, layers: int) -> None:
        self.layers = [Layer(width, inner) for _ in range(layers)]
        self.token, self.graph = random(BATCH, width), torch.cuda.CUDAGraph()
        self.step()
        with torch.cuda.graph(self.graph):
            self.step()

    def step(self) -> None:
        hidden = self.token
        for layer in self.layers:
            hidden = layer(hidden)


def main() -> None:
    decoders = {size: Decoder(*shape) for size, shape in SIZES.items()}
    torch.cuda.synchronize()
    input()
    print("turn 0 0", flush=True)
    for line in sys.stdin:
        size, ahead, steps = line.split()
        start = time.perf_counter()
        for _ in range(int(steps) // int(ahead)):
            for _ in range(int(ahead)):
                decoders[size].graph.replay()
            torch.cuda.synchronize()
        print("turn", steps, time.perf_counter() - start, flush=True)


if __name__ == "__main__":
    main()
