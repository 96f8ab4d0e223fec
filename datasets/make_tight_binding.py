"""Write a seeded tight-binding Hamiltonian of any size, with a gap at half filling."""

import argparse

import scipy.io

from hpcmix.solvers.tight_binding import tight_binding


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("states", type=int)
    parser.add_argument("path", help="a Matrix Market file, such as lattice.mtx")
    parser.add_argument("--seed", type=int, default=0)
    arguments = parser.parse_args()
    matrix = tight_binding(arguments.states, arguments.seed)
    with open(arguments.path, "wb") as file:
        scipy.io.mmwrite(file, matrix, symmetry="symmetric")
    print(f"{arguments.path}: use occupied = {arguments.states // 2}")


if __name__ == "__main__":
    main()
