"""A numba intrinsic that asks the processor to load memory a few steps before a kernel reads it.

On a large graph, reading each neighbour's row is a cache miss, and the processor cannot guess the
next address. A kernel that prefetches the row of a later neighbour lets those misses overlap.
numba has no prefetch of its own, so this module emits LLVM's `llvm.prefetch` instruction.
`benchmarks/handwritten.py` measures what it gains.
"""

from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

PREFETCH_DISTANCE = 16
"""How many neighbours ahead a kernel prefetches.

With too short a distance the row has not arrived when it is needed. With too long a distance it may
have left the cache again.
"""

CACHE_LINE_BYTES = 64

# The three hints that llvm.prefetch takes after the address.
_FOR_READING = 0
_KEEP_IN_ALL_CACHE_LEVELS = 3
_DATA_CACHE = 1


def _prefetch(_typing_context: Any, array_type: Any, index_type: Any, n_lines_type: Any) -> Any:
    """Return the signature and the code generator of `prefetch`, for these numba types."""
    if not isinstance(n_lines_type, types.IntegerLiteral):
        return None  # numba then tries again with constants typed as literals.

    def generate(context: Any, builder: Any, _signature: Any, arguments: Any) -> None:
        array = context.make_array(array_type)(context, builder, arguments[0])
        index = context.cast(builder, arguments[1], index_type, types.intp)
        first_byte = builder.bitcast(builder.gep(array.data, [index]), cgutils.voidptr_t)

        hint_values = (_FOR_READING, _KEEP_IN_ALL_CACHE_LEVELS, _DATA_CACHE)
        hints = [cgutils.int32_t(value) for value in hint_values]
        parameter_types = [cgutils.voidptr_t, *(hint.type for hint in hints)]
        function_type = ir.FunctionType(ir.VoidType(), parameter_types)
        function = cgutils.get_or_insert_function(builder.module, function_type, "llvm.prefetch.p0")

        # This loop runs at compile time, and emits one instruction for each cache line.
        for line in range(n_lines_type.literal_value):
            address = builder.gep(first_byte, [cgutils.intp_t(CACHE_LINE_BYTES * line)])
            builder.call(function, [address, *hints])

    return types.void(array_type, index_type, n_lines_type), generate


prefetch: Callable[..., None] = intrinsic(_prefetch)
"""`prefetch(array, index, n_lines)` starts to load `n_lines` cache lines from `array[index]` on.

It can be called only in a kernel, and `n_lines` must be a constant. It changes no result, and an
index that is out of bounds is harmless.
"""
