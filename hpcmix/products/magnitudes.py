"""The second tier of certification: a lower bound on each (|A||B|)ij, from one BF16 product.

It costs as much as two moduli, and is within a few percent of the truth whatever the data. An entry
comes out as zero only if its row and column share no nonzero position, which emulation keeps exact.
"""

import numpy as np

from hpcmix.core.arrays import ceil_div, to_host
from hpcmix.products.blocks import Pair, in_blocks
from hpcmix.products.bounds import Certificate, Side
from hpcmix.products.formats.base import Split
from hpcmix.products.formats.slices import Magnitudes, on_device, summing_error
from hpcmix.products.operand import Operand
from hpcmix.products.scan import LEAST_MAGNITUDE
from hpcmix.products.shape import Shape

_SAMPLED = 64  # rows, columns or entries of one that stand for all

# The hardest entry lies about this many times further beyond the top decile than that lies beyond
# the median, in logarithms. Fitted to log-normal and to sparse entries.
_TAIL = 5


@np.errstate(all="ignore")
def sampled_difficulty(pair: Pair) -> float:
    """A cheap guess at the scaled norm that this tier would find needed, at an rtol of 1."""
    sides = pair.left, pair.distinct[-1]
    (a, rows), (b, columns) = ((s, slice(None, None, ceil_div(len(s), _SAMPLED))) for s in sides)
    sums = to_host(a.backend.matmul(abs(a.rows[rows]), abs(b.rows[columns]).T))
    needed = a.stats.norm[rows, None] * b.stats.sum_above[columns]
    needed += a.stats.sum_above[rows, None] * b.stats.norm[columns]
    counted = (sums > 0) & a.stats.usable[rows, None] & b.stats.usable[columns]
    found = np.sort((needed / sums)[counted])
    if not found.size:
        return 0.0
    median, decile = found[len(found) // 2], found[len(found) * 9 // 10]
    return float(decile * (decile / median) ** _TAIL)


def magnitudes_certificate(pair: Pair) -> Certificate:
    """An entry is charged to the harder of its row and column, so one spoils no others."""
    backend, whole = pair.left.backend, pair.setting.shape
    form, xp = Magnitudes(1, whole.parts), backend.xp
    least = np.full(whole.m + whole.n, np.inf)
    by_row, by_column = least[: whole.m], least[: whole.m] if whole.symmetry else least[whole.m :]

    def visit(_: Magnitudes, rows: slice, columns: slice, a: Split, b: Split, shape: Shape) -> None:
        m, n = shape.m, shape.n
        sums = backend.multiply_slices(a.planes, b.planes, on_device(backend, 1), shape)
        first = sums[0, 0, :m, :n]
        samples = first[:, :: ceil_div(n, _SAMPLED)], first[:: ceil_div(m, _SAMPLED)].T
        keys = [xp.log(xp.where(part > 0, part, form.GAIN**2)).mean(axis=1) for part in samples]
        found = to_host(backend.least_sums(sums, xp.concatenate(keys).astype(np.float32), m))
        np.minimum(by_row[rows], found[:m], out=by_row[rows])
        np.minimum(by_column[columns], found[m:], out=by_column[columns])

    # A kept operand's planes are not to be displaced by these.
    left, right = (side.twin(side.rows) for side in (pair.left, pair.right))
    setting = pair.setting._replace(kept=(False, False))
    in_blocks(Pair(left, right, setting, pair.cap), form, visit)

    def side(operand: Operand, sums: np.ndarray[tuple[int, ...], np.dtype[np.float64]]) -> Side:
        raised = 4 * LEAST_MAGNITUDE * form.GAIN
        share = (sums * (1 - summing_error(whole.k + 2) - 2.0**-8) - raised) / form.GAIN**2
        return Side.of(operand.stats, form.scales(operand.host_scan()) / form.GAIN, share)

    a = side(pair.left, by_row)
    b = a if whole.symmetry else side(pair.right, by_column)
    return Certificate("magnitudes", a, b, whole.k, np.minimum)
