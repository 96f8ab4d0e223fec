"""What makes two runs the same job, so that one may resume, reuse or replay the other."""

import hashlib
import json
from collections.abc import Iterator, Sequence
from functools import reduce
from numbers import Real
from operator import xor
from typing import Any

import numpy as np

from hpcmix.cluster.jobfile import Order, Settings
from hpcmix.control.balance.outlook import Outlook
from hpcmix.core.arrays import to_host
from hpcmix.io.arrays import source_digest


def stored_digest(sources: Any) -> int:
    """Of a file or an array, or of several, as they are stored."""
    hasher = hashlib.sha256()
    if isinstance(sources, dict):
        hasher.update(repr(list(sources)).encode())
        sources = list(sources.values())
    for source in sources if isinstance(sources, list | tuple) else [sources]:
        if isinstance(source, str):
            hasher.update(source_digest(source))
        elif isinstance(source, np.ndarray):
            hasher.update(f"{source.dtype} {source.shape}".encode())
            hasher.update(np.ascontiguousarray(source).reshape(-1).data)
        else:
            hasher.update(repr(source).encode())
    return int.from_bytes(hasher.digest())


def _model_digest(outlook: Outlook) -> str:
    """To three digits, since a solver may compute these a little differently each time."""
    sites = [
        (
            name,
            type(site).__name__,
            [f"{x:.3g}" if isinstance(x, Real) else x for x in vars(site).values()],
        )
        for name, site in sorted(outlook.sites_among(1).items())
    ]
    return hashlib.sha256(repr([outlook.errors, sites]).encode()).hexdigest()


def _identity(
    settings: Settings, parameters: dict[str, Any], inputs: dict[str, str]
) -> dict[str, Any]:
    chosen = settings.model_dump(include={"job", "tolerance", "method"})
    return chosen | {"parameters": parameters, "inputs": inputs}


def identity_of(order: Order, digests: Sequence[dict[str, int]]) -> dict[str, Any]:
    """From each shard's digests. Inputs count by their values, wherever they are kept."""
    parameters = json.loads(order.job.model_dump_json(exclude=order.job.sources()))
    inputs = {name: f"{reduce(xor, (d[name] for d in digests)):064x}" for name in digests[0]}
    return _identity(order.settings, parameters, inputs)


def loop_digests(inputs: Sequence[Any], start: Sequence[Any], outlook: Outlook) -> dict[str, str]:
    """One rank's, in a solver's own loop."""

    def digest(values: Sequence[Any]) -> str:
        return f"{stored_digest([stored_digest(to_host(value)) for value in values]):064x}"

    model = _model_digest(outlook)
    return {"input": digest(inputs), "starting state": digest(start), "error model": model}


def loop_identity(settings: Settings, digests: Sequence[dict[str, str]]) -> dict[str, Any]:
    """From each rank's `loop_digests`."""
    inputs = {name: " ".join(one[name] for one in digests) for name in digests[0]}
    return _identity(settings, {"ranks": len(digests)}, inputs)


def _changes(stored: dict[str, Any], wanted: dict[str, Any]) -> Iterator[str]:
    for key in stored | wanted:
        there, here = stored.get(key), wanted.get(key)
        if key == "parameters":
            yield from _changes(stored[key], wanted[key])
        elif key == "inputs":
            changed = (
                n for n in stored[key] | wanted[key] if stored[key].get(n) != wanted[key].get(n)
            )
            yield from (f"its {name} differs" for name in changed)
        elif there != here:
            yield f"{key} = {there!r} there and {here!r} here"


def differences(stored: dict[str, Any], wanted: dict[str, Any]) -> str:
    """In words, and empty if there are none."""
    return "; ".join(_changes(stored, wanted))
