"""Serves requests with one of transformers' engines: `engines.py batching|static`.

The model has the layers of Qwen2.5-0.5B, with random weights. It answers a first line of input when it
is ready. For each further line it gives 8 prompts of 192 tokens an answer of 48 tokens each, and
prints `turn TOKENS SECONDS`.
"""

import sys
import time
from collections.abc import Callable

import torch
import transformers

REQUESTS, PROMPT, ANSWER, VOCABULARY = 8, 192, 48, 32000


def model(layers: int) -> transformers.PreTrainedModel:
    config = transformers.Qwen2Config(
        vocab_size=VOCABULARY,
        hidden_size=896,
        intermediate_size=4864,
        num_hidden_layers=layers,
        num_attention_heads=14,
        num_key_value_heads=2,
    )
    with torch.device("cuda"):
        return transformers.Qwen2ForCausalLM(config).bfloat16().eval()


def batching() -> Callable[[torch.Tensor], object]:
    """Continuous batching, which runs on a thread of its own and captures a graph for each shape."""
    engine, settings = model(24), transformers.GenerationConfig(do_sample=False, eos_token_id=-1)
    limits = transformers.ContinuousBatchingConfig(
        use_cuda_graph=True, num_blocks=64, max_batch_tokens=2048, allow_block_sharing=False
    )
    return lambda prompts: engine.generate_batch(
        prompts.tolist(),
        generation_config=settings,
        continuous_batching_config=limits,
        max_new_tokens=ANSWER,
        persistent_manager=True,
        progress_bar=False,
    )


def static() -> Callable[[torch.Tensor], object]:
    """`generate` with a static cache, which compiles its decode step into a graph."""
    engine = model(12)
    return lambda prompts: engine.generate(
        prompts.cuda(),
        attention_mask=torch.ones_like(prompts, device="cuda"),
        cache_implementation="static",
        do_sample=False,
        max_new_tokens=ANSWER,
        pad_token_id=0,
    )


def main() -> None:
    torch.manual_seed(0)
    answer = {"batching": batching, "static": static}[sys.argv[1]]()
    torch.cuda.synchronize()
    input()
    print("turn 0 0", flush=True)
    for _ in sys.stdin:
        prompts, start = torch.randint(1, VOCABULARY, (REQUESTS, PROMPT)), time.perf_counter()
        answer(prompts)
        torch.cuda.synchronize()
        print("turn", ANSWER, time.perf_counter() - start, flush=True)


if __name__ == "__main__":
    main()
