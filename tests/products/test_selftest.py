import numpy as np
import pytest

import hpcmix
from hpcmix.products.cpu.backend import CpuBackend
from hpcmix.products.formats.crt import Crt
from hpcmix.products.operand import Operand
from hpcmix.products.selftest import check_kernels
from hpcmix.products.shape import Shape


class Miscompiled(CpuBackend):
    """Spoils one plane, and only at a Strassen level of operands that are stored by columns."""

    def residues(self, rows, norms, limit, basis, levels, role):
        planes, scales = super().residues(rows, norms, limit, basis, levels, role)
        if rows.flags.f_contiguous and levels:
            planes[0] = -1
        return planes, scales


def test_a_kernel_that_differs_from_the_cpu_is_refused():
    rows, columns = (Operand(Miscompiled(), np.ones((3, 3), order=order)) for order in "CF")
    check_kernels(rows, rows, Crt(9, 1), Shape(3, 3, 3), blocked=False)
    with pytest.raises(hpcmix.DeviceError, match="fail their self-test"):
        check_kernels(rows, columns, Crt(9, 1), Shape(3, 3, 3), blocked=False)
