"""Runs the portable kernels in Triton's interpreter, which must be chosen before Triton loads.

Run as a module with TRITON_INTERPRET=1, it applies `stage_results` to IN.npz and writes OUT.npz.
"""

import sys

import numpy as np

from hpcmix.products.selftest import stage_results


def assert_same_results(found, wanted):
    for name, array in wanted.items():
        np.testing.assert_array_equal(found[name], array, err_msg=name)


def awkward(random, rows, k):
    """Rows of many kinds: wide spans, zeros, whole numbers, and very different sizes."""
    matrix = random.standard_normal((rows, k)) * np.exp(3 * random.standard_normal((rows, k)))
    matrix[0], matrix[1], matrix[2] = 0, random.integers(-5, 5, k), -0.3
    matrix[3, ::2] = 5e-324
    return matrix * 2.0 ** random.integers(-300, 300, (rows, 1))


class Pointer:
    def __init__(self, array):
        self.dtype, self.data_ptr = array.dtype, lambda: array.ctypes.data


class Interpreter:
    capability, processors = 80, 1

    def __init__(self):
        from triton.runtime import interpreter

        # The interpreter expects PyTorch tensors, and NumPy no longer takes int() of a 1-vector.
        interpreter.GridExecutor._init_args_hst = lambda _, args, kwargs: (args, kwargs)
        interpreter.GridExecutor._restore_args_dev = lambda *_: None
        patch = interpreter._patch_lang_tensor

        def patch_index(tensor, scope):
            patch(tensor, scope)
            scope.set_attr(tensor, "__index__", lambda self: int(self.handle.data.item()))

        interpreter._patch_lang_tensor = patch_index

    def __call__(self, kernel, programs, *arguments, **constants):
        values = [Pointer(x) if isinstance(x, np.ndarray) else int(x) for x in arguments]
        kernel[(programs,)](*values, **constants)


if __name__ == "__main__":
    from hpcmix.products.gpu import layout
    from hpcmix.products.gpu.stages import Stages

    case = np.load(sys.argv[1])
    layout.MOST_STEPS = 2  # so that a short product is cut along k too
    stages, left = Stages(np, Interpreter()), case["left"]
    with np.errstate(all="ignore"):
        results = stage_results(stages, left, case.get("right", left), int(case["planes"]))
    mirrored = np.tril(left[:, : len(left)]).copy()
    stages.mirror(mirrored)
    np.savez(sys.argv[2], mirrored=mirrored, **results)
