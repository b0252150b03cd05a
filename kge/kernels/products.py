"""Which routine multiplies matrices. The choice follows the processor, never a clock."""

from collections.abc import Callable

import numpy as np
from llvmlite.binding import get_host_cpu_features

from kgeflow.arrays import Floats
from kgeflow.kernels import tiles

Product = Callable[[Floats, Floats, bool, Floats], None]  # left, right, whether transposed, out


def blas_product(left: Floats, right: Floats, transposed: bool, out: Floats) -> None:
    np.matmul(left, right.T if transposed else right, out=out)


def fastest_product(threads: int = 1) -> Product:
    """On operands as small as a step's, tiles beat one thread of BLAS: see docs/benchmarks.md."""
    return (
        tiles.product if threads == 1 and get_host_cpu_features().get("avx512f") else blas_product
    )
