"""One entry in the record for a call, however many products it took."""

from dataclasses import replace
from typing import Any

from hpcmix.core.record import Call, Outcome, PendingCall, open_logs
from hpcmix.products.dispatch import Outcomes


def _merged(outcomes: Outcomes) -> Outcome:
    """The product with the most planes speaks for a batch, with the batch's worst bound."""
    sizes = [size for size, _ in outcomes]
    known = [each() if callable(each) else each for _, each in outcomes]
    if len(known) == 1:
        return known[0]
    native = sum(size * each.native_share for size, each in zip(sizes, known, strict=True))
    return replace(
        max(known, key=lambda each: (each.planes, -each.native_share)),
        bound=max(each.bound for each in known),
        native_share=native / sum(sizes),
        symmetric=all(each.symmetric for each in known),
    )


def enter(outcomes: Outcomes, **about: Any) -> None:
    """Add a `Call` with these fields to every open record."""

    def resolve() -> Call:
        return Call(**vars(_merged(outcomes)), **about)

    call = PendingCall(resolve) if any(callable(each) for _, each in outcomes) else resolve()
    for log in open_logs():
        log.append(call)
