import numpy as np
import pytest

import hpcmix
from hpcmix.products.cpu import CpuBackend
from hpcmix.products.selftest import check_kernels


class Miscompiled(CpuBackend):
    """Spoils one plane, and only for operands that are stored by columns."""

    def split(self, rows, scales, planes):
        residues = super().split(rows, scales, planes)
        if rows.flags.f_contiguous:
            residues[0] = -1
        return residues


def test_a_kernel_that_differs_from_the_cpu_is_refused():
    rows = np.ones((3, 3))
    check_kernels(Miscompiled(), rows, rows, 9, blocked=False)
    with pytest.raises(hpcmix.DeviceError, match="9 moduli fail their self-test"):
        check_kernels(Miscompiled(), rows, rows.T, 9, blocked=False)
