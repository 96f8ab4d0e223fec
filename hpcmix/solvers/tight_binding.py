"""A seeded tight-binding Hamiltonian of any size, for examples and benchmarks."""

import math
from typing import Any

import numpy as np
import scipy

from hpcmix import InputError

_ON_SITE, _HOPPING, _DISORDER = 2.0, -1.0, 0.5


def tight_binding(states: int, seed: int = 0) -> Any:
    """A disordered ionic lattice, as a sparse array. It has a gap at `occupied = states // 2`.

    Sites alternate between a low and a high energy, and each bonds to its six neighbours on a
    cubic lattice with helical boundaries. Bonds join only unlike sites, so they can only widen the
    gap, which is therefore at least 2·(_ON_SITE - _DISORDER) = 3.
    """
    if states < 2:
        raise InputError(f"states = {states}, but a gap needs at least 2")
    random, site = np.random.default_rng(seed), np.arange(states)
    side = math.floor(states ** (1 / 3)) | 1  # odd, so that every bond joins unlike sites
    reaches = sorted({reach for reach in (1, side, side**2) if reach < states})
    energies = np.where(site % 2, -_ON_SITE, _ON_SITE) + random.uniform(
        -_DISORDER, _DISORDER, states
    )
    bonds = [_HOPPING * random.uniform(0.8, 1.2, states - reach) for reach in reaches]
    offsets = [0, *reaches, *(-reach for reach in reaches)]
    return scipy.sparse.diags_array([energies, *bonds, *bonds], offsets=offsets).tocsr()
