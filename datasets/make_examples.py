"""Write the inputs of jobs/nbody.toml and jobs/hotspot.toml beside this script."""

from pathlib import Path

import numpy as np

import hpcmix


def main() -> None:
    folder, chip = Path(__file__).parent, hpcmix.Hotspot.example()
    np.save(folder / "plummer.npy", hpcmix.Nbody.example()["bodies"])
    for name in ("temperature", "power"):
        np.save(folder / f"chip_{name}.npy", chip[name])


if __name__ == "__main__":
    main()
