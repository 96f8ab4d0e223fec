"""One FP64 or complex product of two matrices on one device: choose a way, and carry it out."""

import math

from hpcmix.core.arrays import Array, on_gpu, parts_of, same_view, to_host
from hpcmix.core.errors import DeviceError
from hpcmix.core.record import Outcome
from hpcmix.products.backend import Backend
from hpcmix.products.blocks import Pair, emulate, head_start, patch_natively
from hpcmix.products.bounds import native_bound
from hpcmix.products.choice import (
    Outlook,
    Request,
    beyond_native,
    outlook,
    outlook_if_hermitian,
    refusal,
)
from hpcmix.products.formats.base import Scheme
from hpcmix.products.operand import Operand
from hpcmix.products.shape import Shape, Symmetry
from hpcmix.products.single import multiply_single, single_bound
from hpcmix.products.tiers import certify

# The scheme that the last product of each kind took. A guess changes timing, never a result.
_last_schemes: dict[tuple[object, ...], Scheme] = {}


def evident_shape(left: Array, right: Array) -> Shape:
    """With the symmetry that needs no look at the data."""
    symmetry = Symmetry.SYMMETRIC if same_view(left, right) else Symmetry.NONE
    return Shape(len(left), len(right), left.shape[1], parts_of(left), symmetry)


def may_be_hermitian(a: Array, b: Array) -> bool:
    """Whether to find out if `b` is the adjoint of `a`, even for a product that is native.

    That takes a GPU two launches, which two plainly stored matrices are spared.
    """
    if a.dtype.kind != "c" or a.shape != b.shape[::-1]:
        return False
    return b.flags.f_contiguous or not (on_gpu(a) and a.flags.c_contiguous and b.flags.c_contiguous)


def natively(backend: Backend, left: Array, right: Array, out: Array, symmetry: Symmetry) -> None:
    """With a symmetry that is known, or that the device may find with no wait."""
    if not symmetry and may_be_hermitian(left, right.T):
        backend.native_if_adjoint(left, right, out)
    else:
        backend.native(left, right, out, symmetry)


def found_symmetry(backend: Backend, a: Array, b: Array) -> Symmetry:
    """Of a matrix times its adjoint, which covers the square of a symmetric or Hermitian one."""
    if a.shape != b.shape or not (parts_of(a) == 2 or same_view(a, b.T)):
        return Symmetry.NONE
    if to_host(backend.differences(a, b)).any():
        return Symmetry.NONE
    return Symmetry.HERMITIAN if parts_of(a) == 2 else Symmetry.SYMMETRIC


def _emulated(pair: Pair, view: Outlook, request: Request, out: Array) -> Outcome | None:
    shape, gpu = view.setting.shape, pair.left.backend.name == "gpu"
    for side in pair.distinct:
        _ = side.scan
    if shape.symmetry:
        pair = pair._replace(right=pair.left.twin(pair.right.rows))
    asked = request.bound, request.method, _magnitude(view.rtol)
    kind = shape.k.bit_length(), shape.parts, view.setting.kept, asked
    guess = _last_schemes.pop(kind, None) if gpu else None
    finish = guess and head_start(pair, guess)
    pair.fetch_scans()

    emulation = certify(pair, view, request.bound)
    if beyond_native(shape, request) and (emulation is None or emulation.native_share):
        raise refusal(shape, request, "no number of planes can be proved to meet it on this data")
    if emulation is None:
        return None
    if gpu:
        _last_schemes[kind] = emulation.scheme
    scheme = finish(out) if finish and guess == emulation.scheme else None
    del finish  # frees its memory
    scheme = scheme or emulate(pair, emulation.scheme, out)
    bound = emulation.bound
    if emulation.native_share:
        patch_natively(pair, emulation.rows, emulation.columns, out)
        bound = max(bound, native_bound(shape.k, shape.parts))
    return Outcome(
        method=scheme.method,
        bound=bound,
        reason=view.reason,
        planes=scheme.planes,
        levels=scheme.levels,
        certificate=emulation.certificate,
        native_share=emulation.native_share,
        symmetric=bool(shape.symmetry),
    )


def _magnitude(rtol: float) -> int:
    return math.frexp(rtol)[1] // 4


def product(left: Operand, right: Operand, out: Array, request: Request) -> Outcome:
    """Write left @ right.T into `out`, which has contiguous rows and overlaps neither.

    None of the three is empty.
    """
    backend, shape = left.backend, evident_shape(left.rows, right.rows)
    view = outlook(backend, shape, request, (left.keeps, right.keeps))
    a, b = left.rows, right.rows
    curious = not view.native or (
        may_be_hermitian(a, b.T) and outlook_if_hermitian(backend, shape, request)
    )
    if curious and not shape.symmetry and (symmetry := found_symmetry(backend, a, b)):
        shape = shape._replace(symmetry=symmetry)
        view = outlook(backend, shape, request, (left.keeps, False))
        if symmetry == Symmetry.SYMMETRIC:
            right = Operand(backend, left.rows)

    reason, symmetric = view.reason, bool(shape.symmetry)
    try:
        pair = Pair(left, right, view.setting, request.cap)
        if view.ladders and (outcome := _emulated(pair, view, request, out)):
            return outcome
        if view.single and multiply_single(backend, left.rows, right.rows, out, shape.symmetry):
            return Outcome.floating(single_bound(shape), reason, symmetric, "fp32")
        if not view.native:
            reason = "too little of this data can be certified for emulation to pay"
    except MemoryError as error:
        if beyond_native(shape, request):
            raise DeviceError(f"too little free memory to emulate: {error}") from error
        reason = "too little free memory to emulate"

    natively(backend, left.rows, right.rows, out, shape.symmetry)
    return Outcome.floating(native_bound(shape.k, shape.parts), reason, symmetric)
