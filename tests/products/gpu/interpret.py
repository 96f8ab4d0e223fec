"""Runs the portable kernels in Triton's interpreter, which must be chosen before Triton loads.

Run as a module with TRITON_INTERPRET=1, it makes the one of CHECKS that its argument names.
"""

import sys
from functools import partial

import numpy as np

from hpcmix.products.formats.crt import Crt
from hpcmix.products.formats.slices import Halves, Magnitudes, Slices
from hpcmix.products.shape import Symmetry
from tests.products.gpu.agreement import plain_kernels_agree, products_agree, spans_agree


def product(form, m=20, n=33, k=100, symmetry=Symmetry.NONE):
    return partial(products_agree, form=form, m=m, n=n, k=k, symmetry=symmetry)


CHECKS = {
    "14 moduli": product(Crt(14, 1)),
    "15 moduli, one level": product(Crt(15, 1, 1), 40, 35, 140),
    "symmetric, cut along k": product(Crt(2, 1), 260, 260, 290, Symmetry.SYMMETRIC),
    "complex, one level": product(Crt(3, 2, 1), 40, 35, 140),
    "Hermitian, 22 moduli": product(Crt(22, 2), 20, 20, 30, Symmetry.HERMITIAN),
    "9 slices": product(Slices(9, 1)),
    "complex slices": product(Slices(3, 2)),
    "halves": product(Halves(1, 1)),
    "magnitudes": product(Magnitudes(1, 2)),
    "spans": partial(spans_agree, parts=1),
    "real FP64": partial(plain_kernels_agree, parts=1),
    "complex FP64": partial(plain_kernels_agree, parts=2),
}


class Pointer:
    def __init__(self, array):
        self.dtype = array.real.dtype
        self.data_ptr = lambda: array.ctypes.data


class Interpreter:
    capability, processors = 80, 1

    def __init__(self):
        import triton.language as tl
        from triton.runtime import interpreter

        from hpcmix.products.gpu import split

        # The interpreter expects PyTorch tensors, and NumPy no longer takes int() of a 1-vector.
        interpreter.GridExecutor._init_args_hst = lambda _, args, kwargs: (args, kwargs)
        interpreter.GridExecutor._restore_args_dev = lambda *_: None
        patch = interpreter._patch_lang_tensor

        def patch_index(tensor, scope):
            patch(tensor, scope)
            scope.set_attr(tensor, "__index__", lambda self: int(self.handle.data.item()))

        def dot_bytes(unsigned, signed, total):  # it runs no assembly
            words, weights = (np.ascontiguousarray(x.handle.data) for x in (unsigned, signed))
            sums = words[..., None].view("u1").astype("i") @ weights.view("i1").astype("i")
            return total + tl.tensor(interpreter.TensorHandle(sums, tl.int32), unsigned.type)

        def dot(builder, a, b, sums, *_):  # and would multiply the bits of BF16 as integers
            def values(x):
                bf16 = x.dtype == tl.bfloat16
                return (x.data.astype("u4") << 16).view("f4") if bf16 else x.data

            total = values(a).astype("d") @ values(b).astype("d") + sums.data
            return interpreter.TensorHandle(total.astype(sums.data.dtype), sums.dtype.scalar)

        store = interpreter.InterpreterBuilder.create_masked_store

        def masked_store(builder, at, value, mask, *rest):  # a broadcast comparison loses its type
            store(builder, at, value, interpreter.TensorHandle(mask.data != 0, tl.int1), *rest)

        interpreter._patch_lang_tensor = patch_index
        interpreter.InterpreterBuilder.create_masked_store = masked_store
        interpreter.InterpreterBuilder.create_dot = dot
        split.dot_bytes = dot_bytes

    def __call__(self, kernel, programs, *arguments, **constants):
        values = [Pointer(x) if isinstance(x, np.ndarray) else int(x) for x in arguments]
        kernel[(programs,)](*values, **constants)


if __name__ == "__main__":
    from hpcmix.products.gpu import layout, tiles
    from hpcmix.products.gpu.stages import KernelStages

    layout.MOST_STEPS = 2  # so that a short product is cut along k too
    tiles.MIRRORS = 3  # and a program mirrors several tiles
    large = {"ROWS": 256, "COLUMNS": 128}  # since each program is slow
    for name, size in {"scan": {"ROWS": 256}, "residues": large, "combine": large}.items():
        tuned = getattr(tiles, name)
        setattr(tiles, name, lambda *key, tuned=tuned, size=size: tuned(*key) | size)
    with np.errstate(all="ignore"):
        CHECKS[sys.argv[1]](KernelStages(np, Interpreter()))
