"""A product with no host synchronisation: the GPU certifies, picks the count, and falls back.

Every kernel is queued whatever the data, so the whole product can be captured in a CUDA graph.
"""

from collections.abc import Callable

import numpy as np

from hpcmix.core.arrays import Array, Floats, on_gpu, to_host
from hpcmix.core.record import Outcome, open_logs
from hpcmix.products.blocks import Pair, emulate
from hpcmix.products.bounds import Certificate, expected, native_bound
from hpcmix.products.choice import Outlook, Request, outlook
from hpcmix.products.formats.base import ErrorTerms, Ladder
from hpcmix.products.formats.slices import Slices, on_device
from hpcmix.products.operand import Operand
from hpcmix.products.product import evident_shape, may_be_hermitian, natively
from hpcmix.products.scan import RowStats
from hpcmix.products.shape import Symmetry
from hpcmix.products.span import COARSE, span


def _candidates(view: Outlook, request: Request) -> Ladder:
    """Slices can be counted on the device. Other methods get the count that ordinary data takes."""
    for ladder in view.ladders:
        if isinstance(ladder[0], Slices):
            return ladder if view.forced else ladder[:3]
        if scheme := expected(ladder, view.setting.shape.k, request.bound, view.rtol):
            return (scheme,)
    return ()


def _terms(ladder: Ladder, k: int) -> Floats:
    return np.array([(*scheme.error_terms(k), scheme.count) for scheme in ladder]).T.copy()


@np.errstate(all="ignore")
def _decide(pair: Pair, ladder: Ladder, view: Outlook, request: Request) -> Array:
    """The first count that is proved or else zero, its bound, and the index of its certificate."""
    backend, shape = pair.left.backend, view.setting.shape
    left, right = (RowStats(side.scan, shape.k, shape.parts) for side in (pair.left, pair.right))
    *terms, counts = backend.table(_terms, ladder, shape.k)
    proofs = [Certificate.scanned(left, right, request.bound)]
    if len(ladder) > 1 and request.bound == "entry":
        esc = span(backend, pair.left.rows, pair.right.rows, COARSE)
        proofs.append(Certificate.spanned(left, right, esc))
    xp = backend.xp
    bounds = xp.stack([proof.bound(ladder[0], ErrorTerms(*terms)) for proof in proofs], axis=1)
    proved = (bounds <= view.rtol) & left.usable.all() & right.usable.all()
    first = proved.argmax().reshape(1)
    count = xp.where(proved.any(), counts[first // len(proofs)], 0.0)
    return xp.concatenate([count, bounds.ravel()[first], first % len(proofs)])


def deferred(left: Operand, right: Operand, out: Array, request: Request) -> Callable[[], Outcome]:
    """Queue left @ right.T as `product` does. The function returned waits for its outcome."""
    backend, shape = left.backend, evident_shape(left.rows, right.rows)
    view, symmetric = outlook(backend, shape, request), bool(shape.symmetry)
    ladder, bound = _candidates(view, request), native_bound(shape.k, shape.parts)
    chosen, decision = on_device(backend, 0), None
    if ladder:
        right = left.twin(right.rows) if symmetric else right
        pair = Pair(left, right, view.setting, request.cap)
        found = _decide(pair, ladder, view, request)
        if open_logs():
            with backend.aside() if backend.capturing() else backend.lasting():
                decision = backend.xp.zeros(3)
            backend.pin(decision)[...] = found
        chosen = found[:1].astype(np.int32)
        scheme = emulate(pair, ladder[-1], out, **{"chosen": chosen} if len(ladder) > 1 else {})
    if ladder or backend.capturing():
        backend.multiply_fp64(left.rows, right.rows, out, shape.symmetry, chosen)
        if not symmetric and may_be_hermitian(left.rows, right.rows.T):
            backend.mirror(out, Symmetry.HERMITIAN, backend.differences(left.rows, right.rows))
    else:
        natively(backend, left.rows, right.rows, out, shape.symmetry)
    if decision is None:
        return lambda: Outcome.floating(bound, view.reason, symmetric)
    method, planes, levels = scheme.method, scheme.planes, scheme.levels

    def outcome() -> Outcome:
        if on_gpu(decision):
            decision.device.synchronize()  # a graph may have been launched in any stream
        count, proved, tier = to_host(decision)
        if not count:
            return Outcome.floating(bound, "this data cannot be certified whole", symmetric)
        return Outcome(
            method=method,
            bound=float(proved),
            reason=view.reason,
            planes=min(planes, int(count)),
            levels=levels,
            certificate="span" if tier else "norms" if request.bound == "norm" else "rows",
            native_share=0.0,
            symmetric=symmetric,
        )

    return outcome
