"""A Hartree-Fock field in PySCF whose density matrix comes from hpcmix, with no diagonalising.

    python jobs/pyscf_density.py [METHOD]

METHOD is "auto" by default. "crt" forces emulation, which pays only for large molecules on a GPU.
"""

import sys

from pyscf import gto, scf

import hpcmix

WATER_DIMER = """
O 0 0 0; H 0.757 0.586 0; H -0.757 0.586 0
O 0 -0.3 2.9; H 0 -0.2 1.94; H 0.3 0.56 3.2
"""


def energy(field, method):
    core, overlap, occupied = field.get_hcore(), field.get_ovlp(), field.mol.nelectron // 2
    density, mixer, last = field.get_init_guess(), scf.diis.CDIIS(), 0.0
    for _ in range(50):
        potential = field.get_veff(dm=density)
        if abs((now := field.energy_tot(density, core, potential)) - last) < 1e-11:
            return now
        fock = mixer.update(overlap, density, core + potential) if last else core + potential
        density = 2 * hpcmix.density(
            fock, overlap, occupied=occupied, tolerance=1e-10, method=method
        )
        last = now
    sys.exit("the field did not converge")


if __name__ == "__main__":
    molecule = gto.M(atom=WATER_DIMER, basis="6-31g", verbose=0)
    with hpcmix.record() as log:
        ours = energy(scf.RHF(molecule), *sys.argv[1:] or ["auto"])
    theirs = scf.RHF(molecule).run(conv_tol=1e-12).e_tot
    print(f"hpcmix {ours:.10f}, PySCF {theirs:.10f}, by {sorted({call.method for call in log})}")
