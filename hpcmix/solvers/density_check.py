"""Checking a density matrix against the Hamiltonian and the overlap themselves, in FP64.

To first order, D differs from the true density in two ways. Its occupations may not be 0 and 1,
which McWeeny's correction D - 3DSD + 2DSDSD measures. And it may mix occupied with empty states,
by at most the coupling that H shows between them (the commutator HDS - SDH) over the gap.

Each Frobenius norm is taken from the matrix's action on random vectors, so the check costs O(n²).
"""

import math
from typing import Any

from hpcmix import Answer, RowMatrix
from hpcmix.solvers.probes import SAMPLING_MARGIN, norm, spectral_bound


def basis_errors(
    hamiltonian: RowMatrix,
    overlap: RowMatrix | None,
    root: RowMatrix,
    images: tuple[Any, Any, Any],
    unit: float,
) -> tuple[float, float]:
    """Bounds on ‖W S Wᵀ - I‖ and on ‖W H Wᵀ - T‖. `unit` is of the size of H.

    `images` are the probes, Wᵀ times them, and T times them.
    """
    vectors, spread, transformed = images
    skew = norm(root.apply(overlap.apply(spread) if overlap else spread) - vectors)
    slip = norm((root.apply(hamiltonian.apply(spread)) - transformed) / unit)
    return SAMPLING_MARGIN * skew, SAMPLING_MARGIN * slip * unit


def true_gap(edges: tuple[float, float], skew: float, slip: float) -> float:
    """What a gap of the transformed matrix leaves for H and S; not positive if it may be none.

    Their levels differ from its own by `slip` (Weyl), and then by a factor of 1 ± skew (Ostrowski).
    That can open a gap or swap two levels, which no test of D would show.
    """
    level = max(map(abs, edges)) + slip
    shift = slip + level * (2 * skew + math.ulp(1.0))
    return edges[1] - edges[0] - 2 * shift if skew < 0.5 else 0.0


def check_density(
    density: RowMatrix,
    hamiltonian: RowMatrix,
    basis: tuple[RowMatrix, RowMatrix] | None,
    gap: float,
    vectors: Any,
    states: int,
) -> Answer:
    """`basis` is S and a W with W S Wᵀ = I, or None for an orthonormal one. `gap` is positive."""

    def overlap(block: Any) -> Any:
        return basis[0].apply(block) if basis else block

    once = density.apply(vectors)
    twice = density.apply(overlap(once))
    thrice = density.apply(overlap(twice))
    if not 0 < (size := math.sqrt(density.dot(density))) < math.inf:
        size = math.nan  # which fails the check

    occupied, trace, stretch = twice, density.trace(), 1.0
    if basis:
        root, transposed = basis[1], basis[1].adjoint()
        occupied = density.apply(overlap(density.apply(overlap(transposed.apply(vectors)))))
        trace = density.dot(basis[0])
        # ‖W‖₂·√‖D‖₂ bounds what a unit of mixing between orthonormal states does to D.
        inverse = spectral_bound(lambda block: transposed.apply(root.apply(block)), vectors)
        stretch = math.sqrt(inverse * spectral_bound(density.apply, vectors))
    coupling = hamiltonian.apply(occupied) / gap
    # Each side is projected twice, so that the occupations' errors pass only in second order.
    for _ in range(2):
        coupling -= overlap(density.apply(coupling))
    mixing = math.sqrt(2) * norm(basis[1].apply(coupling) if basis else coupling)

    occupations = norm(once - 3 * twice + 2 * thrice)
    error, trace_error = (
        SAMPLING_MARGIN * (occupations + stretch * mixing) / size,
        abs(trace - states),
    )
    return Answer(
        values={"density": density, "energy": density.dot(hamiltonian)},
        error=max(error, trace_error / states) if trace_error < 0.5 else math.inf,
        checks={
            "trace": trace_error,
            "idempotency": norm(twice - once) / size,
            "commutator": mixing * gap / size,
            "gap": gap,
        },
        obstacle="",
    )
