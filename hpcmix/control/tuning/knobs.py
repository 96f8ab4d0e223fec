"""The ways in which a call may be approximated, each in levels, and why one may not apply."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from typing import Any, Literal, get_args

from hpcmix.control.tuning.approximation import Approximation
from hpcmix.control.tuning.totals import why_not_thinned
from hpcmix.core.snapshot import Snapshot
from hpcmix.core.split import Split
from hpcmix.kernels import approximate, fast
from hpcmix.kernels.binding import Binding
from hpcmix.kernels.ir import walk
from hpcmix.kernels.program import Program
from hpcmix.kernels.rewrites.discarding import why_not_discarded
from hpcmix.kernels.rewrites.fusion import FACTORS, why_not_fused
from hpcmix.kernels.rewrites.packing import BITS, packing_of, why_not_packed

Name = Literal["precision", "math", "packing", "fusion", "discarding", "shape"]
type Knob = Callable[[Approximation], Approximation | None]

NAMES: tuple[Name, ...] = get_args(Name)

_STRIDES = 1, 4, 16, 64, 128, 256, 512, 1024, 2048, 4096


def _after(levels: Sequence[Any], level: Any) -> Any:
    return next(iter(levels[levels.index(level) + 1 :]), None)


def _turn(field: str, levels: Sequence[Any], now: Approximation) -> Approximation | None:
    level = _after(levels, getattr(now, field))
    return level and replace(now, **{field: level})


def _narrower(half: str, now: Approximation) -> Approximation | None:
    shares: list[Any] = [{}, {"fp32": 0.5}, {"fp32": 1.0}, {"fp32": 0.5, half: 0.5}, {half: 1.0}]
    return _turn("split", [Split(**each, math=now.split.math) for each in shares], now)


def _rougher(now: Approximation) -> Approximation | None:
    halves = bool(now.split.fp16 or now.split.bf16)
    policies = ("accurate", "fast", "approximate")[: 1 + now.narrowed + halves]
    policy = _after(policies, now.split.math)
    return policy and replace(now, split=replace(now.split, math=policy))


def _wider(axis: int, extents: tuple[int, ...], now: Approximation) -> Approximation | None:
    factors = list(now.fuse or [1] * len(extents))
    factors[axis] = _after(FACTORS, factors[axis])
    fits = factors[axis] and factors[axis] <= extents[axis]
    return replace(now, fuse=tuple(factors)) if fits else None


def _why_not_narrowed(program: Program) -> str | None:
    floats = any(node.type == "real" and node.varies for node in walk(program.body))
    return None if floats else "it computes with integers alone"


def _why_no_policy(program: Program) -> str | None:
    functions = fast.FUNCTIONS.keys() | approximate.FUNCTIONS.keys()
    for node in walk(program.body):
        if (node.op in functions and node.varies) or (node.op == "loop" and not node.data.carried):
            return None
    return "it has no function or sum with a faster form"


def _why_no_packing(program: Program, snapshots: dict[int, Snapshot], bits: int) -> str | None:
    reasons = []
    for at, snapshot in snapshots.items():
        if not (reason := why_not_packed(program, at, bits)) and packing_of(snapshot, bits):
            return None
        reasons.append(reason or f"{program.name_of(at)} has no finite range to divide")
    return "; ".join(reasons) or "no input is a snapshot: pass one as hpcmix.prepare(x)"


def _why_no_discarding(binding: Binding, stride: int) -> str | None:
    return why_not_discarded(binding, stride) or why_not_thinned(binding, stride)


def knobs_for(
    binding: Binding, snapshots: dict[int, Snapshot], half: Literal["fp16", "bf16"]
) -> Iterator[tuple[Name, str | list[Knob]]]:
    """Each kind's knobs, or the reason that it has none."""
    program, extents = binding.program, binding.extents
    yield "precision", _why_not_narrowed(program) or [partial(_narrower, half)]
    yield "math", _why_no_policy(program) or [_rougher]
    bits = [0, *(each for each in BITS if not _why_no_packing(program, snapshots, each))]
    yield "packing", _why_no_packing(program, snapshots, BITS[-1]) or [partial(_turn, "bits", bits)]
    widenings: list[Knob] = [partial(_wider, axis, extents) for axis in range(len(extents))]
    yield "fusion", why_not_fused(program) or widenings
    strides = [1, *(each for each in _STRIDES[1:] if not _why_no_discarding(binding, each))]
    thinning = partial(_turn, "discard", strides)
    yield "discarding", _why_no_discarding(binding, _STRIDES[1]) or [thinning]
