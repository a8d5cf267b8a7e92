"""SciPy's BLAS and LAPACK for kernels, bound by symbol so that callers can be cached.

A routine takes one tuple of its Fortran arguments, without `info`. An array stands for its first element.
"""

from __future__ import annotations

from typing import Any

from llvmlite import binding, ir
from numba import types
from numba.core import cgutils
from numba.extending import get_cython_function_address, intrinsic

LOWER, LEFT, RIGHT, PLAIN, TRANSPOSED = (ord(flag) for flag in "LLRNT")

_INTEGER = ir.IntType(32)
_POINTER = ir.IntType(8).as_pointer()


def _by_reference(context: Any, builder: Any, kind: Any, value: Any) -> Any:
    if isinstance(kind, types.Array):
        return context.make_array(kind)(context, builder, value).data
    if isinstance(kind, types.Integer):
        value = context.cast(builder, value, kind, types.int32)
    return cgutils.alloca_once_value(builder, value)


def _routine(library: str, name: str) -> Any:
    symbol = f"previse_{name}"
    binding.add_symbol(symbol, get_cython_function_address(f"scipy.linalg.cython_{library}", name))

    def call(typing_context: Any, arguments: Any) -> Any:
        def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
            pairs = zip(signature.args[0], cgutils.unpack_tuple(builder, values[0]), strict=True)
            pointers = [_by_reference(context, builder, kind, value) for kind, value in pairs]
            if library == "lapack":
                pointers.append(cgutils.alloca_once(builder, _INTEGER))
            shape = ir.FunctionType(ir.VoidType(), [_POINTER] * len(pointers))
            function = cgutils.get_or_insert_function(builder.module, shape, symbol)
            builder.call(function, [builder.bitcast(pointer, _POINTER) for pointer in pointers])
            return context.get_dummy_value()

        return types.void(arguments), generate

    return intrinsic(call)


gemm = _routine("blas", "dgemm")
symm = _routine("blas", "dsymm")
syrk = _routine("blas", "dsyrk")
trsm = _routine("blas", "dtrsm")
