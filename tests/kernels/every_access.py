"""Makes every kind of access on ragged sizes, for compute-sanitizer."""

import cupy as cp

import hpcmix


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


cp.cuda.set_allocator(None)  # so that each array is an allocation of its own
split = hpcmix.Split(fp32=0.3, fp16=0.3, order="scattered")
for width in (1, 8):
    for n in (3, 4099):
        wild = cp.arange(n, dtype="i4") * 3 - n
        everything.using(split, width=width)(cp.ones(n), wild, cp.zeros(7), cp.ones(n, "f2"))
    for shape in ((301, 16), (301, 15)):
        plane.using(split, width=width)(cp.ones(shape, "f2"), cp.ones(shape))
cp.cuda.Device().synchronize()
