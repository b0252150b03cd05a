"""Recording an operator as a list of array operations, and replaying that in numpy or in torch.

An operator from another package is written for numpy. Its recording runs in torch too, and can be
stored as JSON. Replaying calls nothing but the functions that are listed here, so a stored one can
make kgeflow neither import nor run any other code.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from operator import attrgetter, getitem
from typing import Any, Self

import numpy as np
from numpy.lib.mixins import NDArrayOperatorsMixin

from ..io.folders import Json
from .algebra import Array, library_of

# These have the same names and meanings in numpy and in torch, and so have the options.
FUNCTIONS = (
    *("add", "subtract", "multiply", "divide", "negative", "pow", "square", "sqrt", "abs"),
    *("exp", "log", "sin", "cos", "tanh", "clip", "conj", "real", "imag", "ones_like"),
    *("zeros_like", "sum", "mean", "matmul", "linalg.norm", "concatenate", "stack", "roll"),
    *("swapaxes", "fft.fft", "fft.ifft", "fft.rfft", "fft.irfft"),
)
OPTIONS = ("axis", "keepdims", "n")
NAMES = {attrgetter(name)(np): name for name in FUNCTIONS}


def _reshape(array: Array, axes: int, shape: Sequence[int]) -> Array:
    """Give the last `axes` axes another shape."""
    return array.reshape(*array.shape[: array.ndim - axes], *shape)


OWN_FUNCTIONS: dict[str, Callable[..., Array]] = {"index": getitem, "reshape": _reshape}


@dataclass(frozen=True, eq=False)
class Recording:
    """An operator as data. Its two operands are values 0 and 1, and each step gives a further one.

    A step has a `function`, its `arguments` and its `options`, as `_encode` writes them.
    """

    steps: list[Json]
    result: int

    @classmethod
    def of(cls, operator: Callable[[Array, Array], Array], left: Array, right: Array) -> Self:
        """Record what an operator does to two example vectors. It holds for their widths only."""
        steps: list[Json] = []
        result = operator(_Recorded(left, 0, steps), _Recorded(right, 1, steps))
        return cls(steps, result.number)

    def __post_init__(self) -> None:
        for step in self.steps:
            if step["function"] not in (*FUNCTIONS, *OWN_FUNCTIONS):
                raise ValueError(f"an operator cannot call {step['function']!r}")
            if unknown := step["options"].keys() - OPTIONS:
                raise ValueError(f"an operator cannot give the option {unknown.pop()!r} by name")

    def __call__(self, left: Array, right: Array) -> Array:
        values = [left, right]
        for step in self.steps:
            function = _function_called(step["function"], library_of(left))
            options = {name: _decode(value, values) for name, value in step["options"].items()}
            values.append(function(*_decode(step["arguments"], values), **options))
        return values[self.result]


class _Recorded(NDArrayOperatorsMixin):
    """Stands in for an array, and adds each operation on it to `steps`."""

    def __init__(self, example: Array, number: int, steps: list[Json]) -> None:
        self.example = example
        self.number = number
        self._steps = steps

    def __array_ufunc__(self, ufunc: Any, method: str, *arguments: Any, **options: Any) -> Any:
        function = ufunc if method == "__call__" else getattr(ufunc, method)
        return self.__array_function__(function, (), arguments, options)

    def __array_function__(self, function: Any, _: Any, arguments: Any, options: Any) -> Any:
        if function not in NAMES:
            raise ValueError(f"numpy's {function.__name__} is none of {', '.join(FUNCTIONS)}")
        if function is np.roll and "axis" in options:  # torch has another name for it
            arguments = (*arguments, options.pop("axis"))
        options.pop("out", None)  # of x += y, which then names a new array
        return self._record(NAMES[function], *arguments, **options)

    def __getitem__(self, index: Any) -> "_Recorded":
        return self._record("index", self, index)

    def __bool__(self) -> bool:
        raise ValueError("an operator cannot branch on its operands' values")

    @property
    def shape(self) -> tuple[int, ...]:
        return tuple(self.example.shape)

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def real(self) -> "_Recorded":
        return self._record("real", self)

    @property
    def imag(self) -> "_Recorded":
        return self._record("imag", self)

    @property
    def mT(self) -> "_Recorded":
        return self._record("swapaxes", self, -1, -2)

    def conj(self) -> "_Recorded":
        return self._record("conj", self)

    def sum(self, *arguments: Any, **options: Any) -> "_Recorded":
        return self._record("sum", self, *arguments, **options)

    def mean(self, *arguments: Any, **options: Any) -> "_Recorded":
        return self._record("mean", self, *arguments, **options)

    def reshape(self, *shape: Any) -> "_Recorded":
        return self._record("reshape", self, self.ndim, self.example.reshape(*shape).shape)

    def _record(self, name: str, *arguments: Any, **options: Any) -> "_Recorded":
        encoded = {key: _encode(value) for key, value in options.items()}
        self._steps.append({"function": name, "arguments": _encode(arguments), "options": encoded})
        example = _function_called(name, np)(*_examples(arguments), **options)
        return _Recorded(example, len(self._steps) + 1, self._steps)


def _function_called(name: str, library: Any) -> Callable[..., Array]:
    return OWN_FUNCTIONS.get(name) or attrgetter(name)(library)


def _examples(argument: Any) -> Any:
    if isinstance(argument, list | tuple):
        return tuple(map(_examples, argument))
    return argument.example if isinstance(argument, _Recorded) else argument


def _encode(argument: Any) -> Any:
    match argument:
        case _Recorded():
            return {"value": argument.number}
        case list() | tuple():
            return list(map(_encode, argument))
        case np.generic():
            return _encode(argument.item())
        case slice(step=int(step)) if step < 0:
            raise ValueError("a slice cannot go backwards")
        case slice():
            return {"slice": _encode([argument.start, argument.stop, argument.step])}
        case complex():
            return {"complex": [argument.real, argument.imag]}
        case int() | float() | None:
            return argument
    if argument is ...:
        return "..."
    raise ValueError(
        f"its constants must be single numbers, and one is a {type(argument).__name__}"
    )


def _decode(encoded: Any, values: list[Array]) -> Any:
    match encoded:
        case {"value": number}:
            return values[number]
        case list():
            return tuple(_decode(each, values) for each in encoded)
        case {"slice": bounds}:
            return slice(*bounds)
        case {"complex": parts}:
            return complex(*parts)
        case "...":
            return ...
    return encoded
