"""Which routine multiplies matrices. The choice follows the processor, never a clock."""

from collections.abc import Callable

import numpy as np
from llvmlite.binding import get_host_cpu_features, get_host_cpu_name

from kgeflow.arrays import Floats
from kgeflow.kernels import tiles

Product = Callable[[Floats, Floats, bool, Floats], None]  # left, right, whether transposed, out

FEATURES, IS_AMD = get_host_cpu_features(), get_host_cpu_name().startswith("znver")


def blas_product(left: Floats, right: Floats, transposed: bool, out: Floats) -> None:
    np.matmul(left, right.T if transposed else right, out=out)


def bfloat16_product(left: Floats, right: Floats, transposed: bool, out: Floats) -> None:
    """Operands and result are rounded to 8 bits of precision. The sums between are float32."""
    import torch  # slow to import; its oneDNN has the kernels for AMX and AVX-512 BF16

    a, b = (torch.from_numpy(operand).bfloat16() for operand in (left, right))
    if not FEATURES.get("avx512bf16"):  # torch's own emulation is tens of times slower than this
        a, b = a.float(), b.float()
    torch.from_numpy(out).copy_((a @ (b.T if transposed else b)).bfloat16())


def bfloat16_pays(multiplications: int) -> bool:
    """Whether a product is large enough for this processor to win back the conversions."""
    if FEATURES.get("amx-bf16"):
        return multiplications >= 2**23
    # Without AMX, only AMD's bf16 instructions have a higher rate than its float32 ones.
    return bool(IS_AMD and FEATURES.get("avx512bf16")) and multiplications >= 2**26


def fastest_product(threads: int = 1) -> Product:
    """On operands as small as a step's, tiles beat one thread of BLAS: see docs/benchmarks.md."""
    return tiles.product if threads == 1 and FEATURES.get("avx512f") else blas_product
