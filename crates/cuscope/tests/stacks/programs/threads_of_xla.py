"""Has threads with no Python call CUDA, in a compilation and after it."""

import gpu
from jax._src import compiler

gpu.launch_here()
compiler.backend_compile()
compiler.transfer()
