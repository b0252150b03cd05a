"""The routines that multiply matrices. The choice follows the processor, never a clock."""

from collections.abc import Callable

import numpy as np

from kgeflow.arrays import Floats
from kgeflow.kernels import tiles
from kgeflow.kernels.processor import HAS_AMX, HAS_AVX512, HAS_AVX512_BF16, IS_AMD

# product(left, right, transposed, out) writes out = left @ right, or left @ right.T if transposed.
Product = Callable[[Floats, Floats, bool, Floats], None]


def blas_product(left: Floats, right: Floats, transposed: bool, out: Floats) -> None:
    np.matmul(left, right.T if transposed else right, out=out)


def bfloat16_product(left: Floats, right: Floats, transposed: bool, out: Floats) -> None:
    """Multiply with the operands and the result rounded to bfloat16, and the sums in float32."""
    import torch  # slow to import; its oneDNN has the kernels for AMX and AVX-512 BF16

    a, b = (torch.from_numpy(operand).bfloat16() for operand in (left, right))
    if not HAS_AVX512_BF16:  # torch's own emulation is tens of times slower than this
        a, b = a.float(), b.float()
    torch.from_numpy(out).copy_((a @ (b.T if transposed else b)).bfloat16())


def bfloat16_pays(multiplications: int) -> bool:
    """Whether a product is large enough for this processor to win back the conversions."""
    if HAS_AMX:
        return multiplications >= 2**23
    # Without AMX, only AMD's bf16 instructions have a higher rate than its float32 ones.
    return IS_AMD and HAS_AVX512_BF16 and multiplications >= 2**26


def fastest_product(threads: int = 1) -> Product:
    """Choose the float32 product. On a step's small operands, `tiles` beats one thread of BLAS."""
    return tiles.product if threads == 1 and HAS_AVX512 else blas_product
