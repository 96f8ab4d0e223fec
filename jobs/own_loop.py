"""A solver with its own MPI loop, to which hpcmix adds rebalancing and checkpoints.

    mpiexec -n 2 python jobs/own_loop.py [DIR]

Each rank moves its own wave packets along a chain, by products with the propagator U. The marked
lines are all that was added or changed. Kill it and run it again, and it goes on where it was.
"""

import sys

import numpy as np
import scipy.linalg
from mpi4py import MPI

import hpcmix  # hpcmix

SITES, STEPS, DT = 192, 60, 0.25
comm = MPI.COMM_WORLD

hamiltonian = -np.eye(SITES, k=1) - np.eye(SITES, k=-1) + np.diag(np.cos(np.arange(SITES)))
u = scipy.linalg.expm(-1j * DT * hamiltonian)
centres = np.array_split(np.linspace(40, 150, 48), comm.size)[comm.rank]
start = np.exp(-(((np.arange(SITES)[:, None] - centres) / 6) ** 2)) + 0j
waves = start

out = sys.argv[1] if len(sys.argv) > 1 else "results/waves"  # hpcmix
# U keeps every error, and a product's relative error is at most rtol times U's Frobenius norm.
model = {"sensitivity": np.linalg.norm(u), "errors": "sum", "method": "crt"}  # hpcmix
with hpcmix.Controller(comm, 1e-6, out=out, inputs=[u], **model) as control:  # hpcmix
    waves = control.resume(waves)  # hpcmix
    for _ in control.steps(STEPS):  # hpcmix
        waves = hpcmix.matmul(u, waves)  # hpcmix
        weight = comm.allreduce(np.linalg.norm(waves) ** 2)
        waves = control.advance(waves)  # hpcmix

exact = scipy.linalg.expm(-1j * DT * STEPS * hamiltonian) @ start
squares = comm.allreduce(np.linalg.norm([waves - exact, exact], axis=(1, 2)) ** 2)
if comm.rank == 0:
    print(f"relative error {np.sqrt(squares[0] / squares[1]):.1e}")
