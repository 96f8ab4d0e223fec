"""Makes every kind of access on ragged sizes, for compute-sanitizer."""

import cupy as cp

import hpcmix
from hpcmix.control.tuning.approximation import Approximation
from tests.control.tuning.support import histogram, tuned_to


@hpcmix.kernel
def everything(i, x, wild, total, out):
    near = x[i - 3] + x[i] + x[i + 2] + x[wild[i]]
    out[i] = near + hpcmix.sum(x.shape[0], lambda j: x[j] * x[i] + x[j + 1])
    hpcmix.atomic_add(total, 0, near)
    hpcmix.loop(wild[i] % 3, lambda j, _: hpcmix.atomic_add(total, wild[i] + j, 1))


@hpcmix.kernel
def plane(index, x, out):
    i, j = index
    out[i, j] = x[i - 1, j] + x[i + 1, j + 1] + x[i, j - 2]


@hpcmix.kernel
def rows(i, x, out):
    out[i] += hpcmix.sum(x.shape[1], lambda j: x[i, j] * x[i - 1, j + 1])


cp.cuda.set_allocator(None)  # so that each array is an allocation of its own
split = hpcmix.Split(fp32=0.3, fp16=0.3, order="scattered")
for width in (1, 8):
    for n in (3, 4099):
        wild = cp.arange(n, dtype="i4") * 3 - n
        everything.using(split, width=width)(cp.ones(n), wild, cp.zeros(7), cp.ones(n, "f2"))
    for shape in ((301, 16), (301, 15)):
        plane.using(split, width=width)(cp.ones(shape, "f2"), cp.ones(shape))
for shape in ((3, 301), (1027, 65)):
    rows.using(split)(cp.ones(shape), cp.ones(shape[0]))
for shape in ((301, 48), (301, 45)):
    for rough in Approximation(fuse=(4, 8), bits=2), Approximation(fuse=(2, 1), bits=4):
        tuned_to(plane, 0.9, rough)(hpcmix.prepare(cp.ones(shape, "u1")), cp.ones(shape, "u1"))
    for bins in (3, 200):
        tuned = tuned_to(histogram, 0.9, Approximation(hpcmix.Split(fp32=1), discard=4))
        tuned(cp.arange(shape[0] * shape[1] * 4.0).reshape(-1, shape[1]) % 255, cp.zeros(bins, int))
cp.cuda.Device().synchronize()
