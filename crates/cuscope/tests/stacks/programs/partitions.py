"""Launches from generated partitions, under objects that keep their attributes in every way."""

from __future__ import annotations

import pickle
import sys
from typing import Any

import gpu
import inductor
import layers

TEXTS = ["values = values * weights", "return values * weights + 1"]
MAPPED = gpu.here()
TRACEBACK = f'File "{__file__}", line {MAPPED}, in f\nMAPPED = gpu.here()\n'


def compiled(file: str = layers.__file__, moved: int = 0, **options: Any) -> Any:
    sources = [f"{file}:{5 + moved + n} in layer, code: {text}" for n, text in enumerate(TEXTS)]
    return inductor.compiled(sources, TRACEBACK, **options)


def run(graph: Any, is_found: bool = True, otherwise: int = 0) -> None:
    lines = [6, 5] if is_found else [otherwise or gpu.here() + 1] * 2
    graph([gpu.expect(line=line) for line in [*lines, MAPPED]])


gpu.cuda.cuInit(0)
for first in (0, 10, 100):
    run(compiled(first=first))
    run(pickle.loads(pickle.dumps(compiled(first=first))))
    opened = compiled(first=first)
    assert vars(opened)
    run(opened)
run(compiled(moved=3))
run(compiled(source_code=inductor.CODE + "#" * 5_000_000))
run(compiled(sys.argv[1]), is_found=False)
# With another file's code nothing is known of this one, and its line map is taken as it is.
run(compiled(cache_key="another"), is_found=False, otherwise=MAPPED)
