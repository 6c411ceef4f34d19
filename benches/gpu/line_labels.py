"""Puts each PyTorch operator in an NVTX range that names its line, by means of PyTorch's own.

`lines.py` installs this as the library `labels`, so that none of its frames counts as the user's.
"""

import contextlib
import re
import traceback
from collections.abc import Iterator
from typing import Any

import torch
from torch.utils._python_dispatch import TorchDispatchMode


def users_line(frames: list[str]) -> str | None:
    places = re.findall(r'File ".*/(line_(?:model|jobs)\.py)", line (\d+)', "".join(frames))
    return ":".join(places[-1]) if places else None


class Labels(TorchDispatchMode):  # type: ignore[misc]
    def __torch_dispatch__(self, operator: Any, _: Any, words: Any = (), named: Any = None) -> Any:
        node = torch._C._current_autograd_node()
        # Anomaly mode keeps each node's forward traceback.
        frames = node.metadata.get("traceback_", []) if node else traceback.format_stack()
        name = f"{users_line(frames)} {'backward' if node else 'forward'}"
        if node and node.name().endswith("AccumulateGrad"):
            name = "accumulation"
        with torch.cuda.nvtx.range(name):
            return operator(*words, **(named or {}))


@contextlib.contextmanager
def labelled() -> Iterator[None]:
    with torch.autograd.set_detect_anomaly(True, check_nan=False), Labels():
        yield
