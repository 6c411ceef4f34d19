"""Has PyTorch emit its operators as NVTX ranges, for `cuscope record --torch`.

Python runs this at start-up because its folder leads PYTHONPATH. It imports nothing heavy, waits
for the program's own `import torch`, and runs any other `sitecustomize` that it hides.
"""

from __future__ import annotations

import atexit
import importlib.util
import os
import sys

TYPE_CHECKING = False
if TYPE_CHECKING:
    from importlib.machinery import ModuleSpec
    from typing import Any


def emit_operators(torch: Any) -> None:
    """Turn on `emit_nvtx` in this thread, and so in the autograd threads that work for it."""
    profiler = torch.autograd.profiler
    emitter = profiler.emit_nvtx(record_shapes=True)
    # Entering synchronizes, and to start CUDA here would break the program's forked workers.
    synchronize, torch.cuda.synchronize = torch.cuda.synchronize, lambda: None
    try:
        emitter.__enter__()
    finally:
        torch.cuda.synchronize = synchronize

    def stop() -> None:
        nvtx = torch._C._profiler.ActiveProfilerType.NVTX
        if torch._C._autograd._profiler_type() == nvtx:
            torch.autograd._disable_profiler()

    def stopping_ours_first(start: Any) -> Any:
        def wrapper(*args: Any, **kwargs: Any) -> Any:
            stop()
            return start(*args, **kwargs)

        return wrapper

    # PyTorch allows one profiler at a time, and the program's own comes first.
    profiler._prepare_profiler = stopping_ours_first(profiler._prepare_profiler)
    profiler._enable_profiler = stopping_ours_first(profiler._enable_profiler)
    atexit.register(stop)


class TorchFinder:
    """Finds `torch` as usual, and runs `emit_operators` once it has loaded."""

    searching = False

    def find_spec(self, name: str, path: Any = None, target: Any = None) -> ModuleSpec | None:
        if name != "torch" or self.searching:
            return None
        self.searching = True
        try:
            spec = importlib.util.find_spec(name)
        finally:
            self.searching = False
        if spec is None or spec.loader is None:
            return spec
        loader: Any = spec.loader
        execute = loader.exec_module

        def execute_and_emit(module: Any) -> None:
            execute(module)
            if module.__name__ != "torch":
                return
            try:
                emit_operators(module)
            except Exception as error:  # noqa: BLE001 (the program must run regardless)
                print(f"cuscope: PyTorch's operators are not named: {error!r}", file=sys.stderr)

        loader.exec_module = execute_and_emit
        return spec


def run_hidden_sitecustomize() -> None:
    """Leave the module path as it would be without us, and run the file that this one hides."""
    here = os.path.dirname(os.path.abspath(__file__))
    sys.path[:] = [entry for entry in sys.path if os.path.abspath(entry) != here]
    ours = sys.modules.pop(__name__)
    try:
        if importlib.util.find_spec(__name__) is not None:
            importlib.import_module(__name__)
    finally:
        sys.modules.setdefault(__name__, ours)


sys.meta_path.insert(0, TorchFinder())
run_hidden_sitecustomize()
