"""What the processor that numba compiles for can do. Every kernel also runs without any of it.

With NUMBA_CPU_NAME=generic, that processor has none of these features.
"""

import platform

from llvmlite.binding import get_host_cpu_name
from numba import config
from numba.core.codegen import get_host_cpu_features

NAME: str = config.CPU_NAME or get_host_cpu_name() or platform.machine()
_FEATURES = (get_host_cpu_features() if config.CPU_FEATURES is None else config.CPU_FEATURES).split(
    ","
)

IS_AMD = NAME.startswith("znver")
HAS_AVX512 = "+avx512f" in _FEATURES
HAS_AVX512_BF16 = "+avx512bf16" in _FEATURES
HAS_AMX = "+amx-bf16" in _FEATURES
