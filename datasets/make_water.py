"""Write water.h5: the converged Hartree-Fock Fock and overlap matrices of 16 water molecules.

Needs PySCF (`pip install pyscf`) and takes a few minutes. Energies are in hartree.
"""

import itertools
from pathlib import Path

import h5py
import numpy as np
from pyscf import gto, scf
from scipy.spatial.transform import Rotation

BASIS = "6-31g*"
GRID = (4, 2, 2)
SPACING = 3.1  # ångström between oxygens: the density of the liquid
MOLECULE = (("O", (0.0, 0.0, 0.0)), ("H", (0.757, 0.586, 0.0)), ("H", (-0.757, 0.586, 0.0)))


def cluster(seed: int = 1) -> list[tuple[str, np.ndarray]]:
    """Molecules on a cubic grid, each turned at random."""
    random = np.random.default_rng(seed)
    atoms = []
    for site in itertools.product(*map(range, GRID)):
        turn = Rotation.from_quat(random.standard_normal(4))
        atoms += [(name, SPACING * np.array(site) + turn.apply(at)) for name, at in MOLECULE]
    return atoms


def main() -> None:
    molecule = gto.M(atom=cluster(), basis=BASIS)
    field = scf.RHF(molecule).density_fit().run(conv_tol=1e-10)
    if not field.converged:
        raise SystemExit("the self-consistent field did not converge")
    with h5py.File(Path(__file__).with_name("water.h5"), "w") as file:
        for name, matrix in (("fock", field.get_fock()), ("overlap", field.get_ovlp())):
            file[name] = (matrix + matrix.T) / 2
        file.attrs.update(basis=BASIS, occupied=molecule.nelectron // 2, total_energy=field.e_tot)


if __name__ == "__main__":
    main()
