"""Writing loops in LLVM IR, where numba's vectoriser would not keep a tile in registers.

The IR is portable. Only the width of a vector follows the processor.
"""

from collections.abc import Callable
from typing import Any, TypeAlias

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from kgeflow.arrays import Floats
from kgeflow.kernels import emit_prefetch
from kgeflow.kernels.processor import HAS_AVX512

Value: TypeAlias = Any  # in the IR being written
Emitted = Callable[[tuple[Floats, ...], int, int], None]

LANES = 16 if HAS_AVX512 else 8
INT32 = ir.IntType(32)
INT64 = ir.IntType(64)
VECTOR = ir.VectorType(ir.FloatType(), LANES)
BITS = ir.VectorType(INT32, LANES)
FAST = ("afn", "arcp", "contract", "ninf", "nsz")  # not "reassoc", which undoes multiply-adds


def written_by(emit: Callable[..., None]) -> Emitted:
    """Make a function of (matrices, row, column) for kernels to call, whose body `emit` writes."""

    def generate(context: Any, builder: ir.IRBuilder, signature: Any, values: Any) -> None:
        arrays = zip(signature.args[0], cgutils.unpack_tuple(builder, values[0]), strict=True)
        matrices = [context.make_array(kind)(context, builder, array) for kind, array in arrays]
        emit(Vectors(builder), *matrices, *values[1:])

    def declare(_: Any, matrices: Any, row: Any, column: Any) -> Any:
        return types.void(matrices, types.int64, types.int64), generate

    function: Emitted = intrinsic(declare)
    return function


class Vectors:
    """Writes the IR of vector operations on matrices whose rows are contiguous.

    `load` and `store` stop at the end of a row. Their `_whole` forms need LANES floats there.
    """

    def __init__(self, builder: ir.IRBuilder) -> None:
        self.builder = builder

    def plus(self, index: Value, offset: int) -> Value:
        return self.builder.add(index, INT64(offset))

    def size(self, matrix: Value, axis: int) -> Value:
        return self.builder.extract_value(matrix.shape, axis)

    def row_or_last(self, matrix: Value, row: Value) -> Value:
        return self.at_most_last(row, self.size(matrix, 0))

    def at_most_last(self, index: Value, size: Value) -> Value:
        return self.call("llvm.smin.i64", INT64, index, self.plus(size, -1))

    def broadcast(self, matrix: Value, row: Value, column: Value) -> Value:
        """Load one float into every lane."""
        return self._splat(self.builder.load(self.address(matrix, row, column)))

    def load(self, matrix: Value, row: Value, column: Value) -> Value:
        """Load LANES floats, with zeros past the end of the row."""
        place = self.address(matrix, row, column), INT32(4), self._inside(matrix, column)
        return self.call(f"llvm.masked.load.v{LANES}f32.p0", VECTOR, *place, VECTOR(None))

    def load_whole(self, matrix: Value, row: Value, column: Value) -> Value:
        return self.builder.load(self._vector_address(matrix, row, column), align=4)

    def store(self, vector: Value, matrix: Value, row: Value, column: Value) -> None:
        place = self.address(matrix, row, column), INT32(4), self._inside(matrix, column)
        self.call(f"llvm.masked.store.v{LANES}f32.p0", ir.VoidType(), vector, *place)

    def store_whole(self, vector: Value, matrix: Value, row: Value, column: Value) -> None:
        self.builder.store(vector, self._vector_address(matrix, row, column), align=4)

    def prefetch(self, matrix: Value, row: Value, column: Value) -> None:
        emit_prefetch(self.builder, self.address(matrix, row, column))

    def total(self) -> Value:
        """Allocate a vector variable that starts at zero."""
        return cgutils.alloca_once_value(self.builder, VECTOR(None))

    def multiply_add(self, a: Value, b: Value, total: Value) -> Value:
        return self.call(f"llvm.fmuladd.v{LANES}f32", VECTOR, a, b, total)

    def interleave(self, pair: list[Value], half: int) -> Value:
        """Alternate the lanes of two vectors, from their first (0) or their second (1) half."""
        lanes = [half * LANES // 2 + i // 2 + i % 2 * LANES for i in range(LANES)]
        return self.builder.shuffle_vector(*pair, BITS(lanes))

    def address(self, matrix: Value, row: Value, column: Value) -> Value:
        down = self.builder.mul(row, self.builder.extract_value(matrix.strides, 0))
        return self.builder.gep(cgutils.pointer_add(self.builder, matrix.data, down), [column])

    def call(
        self, name: str, result: ir.Type, *arguments: Value, flags: tuple[str, ...] = ()
    ) -> Value:
        signature = ir.FunctionType(result, [argument.type for argument in arguments])
        function = cgutils.get_or_insert_function(self.builder.module, signature, name)
        return self.builder.call(function, arguments, fastmath=flags)

    def _vector_address(self, matrix: Value, row: Value, column: Value) -> Value:
        return self.builder.bitcast(self.address(matrix, row, column), VECTOR.as_pointer())

    def _inside(self, matrix: Value, column: Value) -> Value:
        """The mask of the lanes from `column` on that lie inside a row."""
        room = self._splat(self.builder.sub(self.size(matrix, 1), column))
        return self.builder.icmp_signed("<", ir.VectorType(INT64, LANES)(list(range(LANES))), room)

    def _splat(self, scalar: Value) -> Value:
        blank = ir.VectorType(scalar.type, LANES)(ir.Undefined)
        first = self.builder.insert_element(blank, scalar, INT32(0))
        return self.builder.shuffle_vector(first, blank, BITS(None))


class Lanes:
    """A vector in the IR being written, so that a formula can use Python's operators."""

    def __init__(self, vectors: Vectors, value: Value) -> None:
        self._vectors = vectors
        self._builder = vectors.builder
        self.value = value

    def __sub__(self, other: "Lanes") -> "Lanes":
        return self._like(self._builder.fsub(self.value, other.value, flags=FAST))

    def __mul__(self, other: "Lanes") -> "Lanes":
        return self._like(self._builder.fmul(self.value, other.value, flags=FAST))

    def __neg__(self) -> "Lanes":
        return self._like(self._builder.fneg(self.value, flags=FAST))

    def __abs__(self) -> "Lanes":
        return self._apply("fabs")

    def times_plus(self, factor: "Lanes | float", addend: "Lanes | float") -> "Lanes":
        """self × factor + addend, in one instruction."""
        operands = map(_value_of, (self, factor, addend))
        return self._like(self._vectors.multiply_add(*operands))

    def larger(self, other: "Lanes") -> "Lanes":
        return self.if_above(other, self, other)

    def if_above(self, other: "Lanes", then: "Lanes", otherwise: "Lanes") -> "Lanes":
        is_above = self._builder.fcmp_ordered(">", self.value, other.value)
        return self._like(self._builder.select(is_above, then.value, otherwise.value))

    def rough_inverse_root(self) -> "Lanes":
        """1 / √x for x > 0, to a relative 2⁻¹⁴."""
        if not HAS_AVX512:
            root = self._apply("sqrt").value
            return self._like(self._builder.fdiv(_value_of(1.0), root, flags=FAST))
        operands = (self.value, VECTOR(None), ir.IntType(LANES)(-1))
        return self._like(self._vectors.call("llvm.x86.avx512.rsqrt14.ps.512", VECTOR, *operands))

    def plus_twice_root(self, square: "Lanes") -> "Lanes":
        """self + 2·√square for square > 0, to the precision of float32."""
        if not HAS_AVX512:
            return square._apply("sqrt").times_plus(2.0, self)
        # One step of Newton's method is quicker than the processor's own root, on so wide a vector.
        inverse = square.rough_inverse_root()
        root = square * inverse
        return root.times_plus((-root).times_plus(inverse, 3.0), self)

    def signed(self, by: "Lanes") -> "Lanes":
        """Negate it where `by` is negative. At 0, where abs has no slope, either sign will do."""
        own, other = (self._builder.bitcast(lanes.value, BITS) for lanes in (self, by))
        sign = self._builder.and_(other, BITS([-(2**31)] * LANES))
        return self._like(self._builder.bitcast(self._builder.xor(own, sign), VECTOR))

    def sum(self) -> Value:
        name = f"llvm.vector.reduce.fadd.v{LANES}f32"
        start = ir.FloatType()(0)
        return self._vectors.call(name, start.type, start, self.value, flags=("reassoc", "nsz"))

    def _apply(self, name: str) -> "Lanes":
        function = f"llvm.{name}.v{LANES}f32"
        return self._like(self._vectors.call(function, VECTOR, self.value, flags=FAST))

    def _like(self, value: Value) -> "Lanes":
        return Lanes(self._vectors, value)


def _value_of(operand: Lanes | float) -> Value:
    return operand.value if isinstance(operand, Lanes) else VECTOR([operand] * LANES)
