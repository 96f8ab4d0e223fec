"""SciPy's LOBPCG on a matrix whose products are hpcmix's.

    python jobs/scipy_lobpcg.py [METHOD]

For a CuPy matrix, `linear_operator` gives the operator that CuPy's own `lobpcg` takes.
"""

import sys

import numpy as np
from scipy.sparse.linalg import lobpcg

import hpcmix

random = np.random.default_rng(0)
noise = random.standard_normal((300, 300))
matrix = np.diag(np.arange(300.0)) + (noise + noise.T) / 10

operator = hpcmix.linear_operator(matrix, bound="norm", method=(sys.argv[1:] or ["auto"])[0])
with hpcmix.record() as log:
    start = random.standard_normal((300, 6))
    values, _ = lobpcg(operator, start, largest=False, tol=1e-6, maxiter=400)

ours, theirs = values.sum(), np.linalg.eigvalsh(matrix)[:6].sum()
print(f"hpcmix {ours:.10f}, NumPy {theirs:.10f}, by {sorted({call.method for call in log})}")
