"""Runs every kernel on ragged shapes, for compute-sanitizer. Each array is its own allocation."""

import cupy as cp
import numpy as np

import hpcmix
from hpcmix.products.formats.crt import Crt
from hpcmix.products.formats.slices import Halves, Magnitudes, slices_ladder
from hpcmix.products.gpu import stages
from hpcmix.products.rates import Rates
from hpcmix.products.route import backend_of
from hpcmix.products.shape import Symmetry
from tests.products.gpu.agreement import plain_kernels_agree, products_agree, spans_agree
from tests.products.support import normal

cp.cuda.set_allocator(None)
backend, random = backend_of(0), np.random.default_rng(0)
backend.rates = Rates(1, 1, 1, 1, 1)  # measuring would take minutes
for parts in (1, 2):
    for levels in range(Crt(14, parts).most_levels + 1):
        products_agree(backend, Crt(13 + parts, parts, levels), 271, 131, 531)
    products_agree(backend, Crt(13 + parts, parts), 271, 271, 141, Symmetry(3 - 2 * parts), "FC")
    for form in (slices_ladder(parts)[5], Halves(1, parts), Magnitudes(1, parts)):
        products_agree(backend, form, 271, 131, 301)
    spans_agree(backend, parts)
    plain_kernels_agree(backend, parts)

    a = cp.asarray(normal(random, (301, 3201), parts))
    a[5, 0], a[7, 1] = 1e30, np.nan
    a[::2, ::3] = 0
    for b in (a.conj().T, a[:77].T):
        hpcmix.matmul(a, b, method="crt", workspace=parts * 32 << 20)
    hpcmix.matmul(a[9:], a[8:].T, method="slices", sync=False, workspace=cp.empty(256 << 20, "B"))
stages.HOPPER = None
products_agree(backend, Crt(14, 1), 271, 131, 531)
cp.cuda.Device().synchronize()
