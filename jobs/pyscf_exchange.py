"""Density-fitted Hartree-Fock in PySCF, with the exchange matrix built by `hpcmix.einsum`.

    python jobs/pyscf_exchange.py [METHOD]

METHOD is "auto" by default. "crt" forces emulation, which pays only for large molecules on a GPU.
"""

import sys

import numpy as np
from pyscf import gto, lib, scf
from pyscf_density import WATER_DIMER

import hpcmix


def with_own_exchange(field):
    factors = lib.unpack_tril(np.vstack(list(field.with_df.loop())))  # (ij|kl) = Σp B[pij]·B[pkl]

    def get_jk(mol, dm, *_, **__):
        coulomb = np.einsum("pij,p->ij", factors, np.einsum("pkl,kl->p", factors, dm))
        # Integrals decay with distance, so their errors are best bounded by norms.
        return coulomb, hpcmix.einsum("pij,jk,pkl->il", factors, dm, factors, bound="norm")

    field.get_jk, field.direct_scf = get_jk, False
    return field


if __name__ == "__main__":
    molecule = gto.M(atom=WATER_DIMER, basis="6-31g", verbose=0)
    with hpcmix.precision(method=(sys.argv[1:] or ["auto"])[0]), hpcmix.record() as log:
        ours = with_own_exchange(scf.RHF(molecule).density_fit()).run(conv_tol=1e-11).e_tot
    theirs = scf.RHF(molecule).density_fit().run(conv_tol=1e-11).e_tot
    print(f"hpcmix {ours:.10f}, PySCF {theirs:.10f}, by {sorted({call.method for call in log})}")
