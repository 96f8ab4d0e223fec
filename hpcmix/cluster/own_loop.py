"""`hpcmix.Controller`: the controller inside a solver that has its own loop and communicator."""

import os
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import replace
from numbers import Integral
from typing import Any, Self

from hpcmix.cluster.carried import Carried, require_numbers
from hpcmix.cluster.directory import Directory
from hpcmix.cluster.identity import loop_digests, loop_identity
from hpcmix.cluster.jobfile import Settings
from hpcmix.cluster.journal import Heading
from hpcmix.cluster.keeper import Keeper
from hpcmix.cluster.ledger import Ledger
from hpcmix.cluster.meter import Meter
from hpcmix.cluster.stopping import Signals
from hpcmix.cluster.team import Ranks
from hpcmix.cluster.world import World
from hpcmix.control.balance.outlook import Adding, Outlook, Site
from hpcmix.core.arrays import on_gpu
from hpcmix.core.errors import AccuracyError, InputError
from hpcmix.core.plan import Method

_ROUNDING = 1 + 1e-9


class Controller:
    """Sets the precision of each step of your loop, rebalances it among ranks, and checkpoints.

    Every rank makes the same calls: `resume` once, then `steps`, with `advance` ending each step.
    `communicator` is an mpi4py one, or None for one process. `sensitivity`, `sites`, `errors` and
    `patience` are as in an `Outlook`. With `out`, rounds are logged and checkpoints kept there,
    and `inputs` must list the arrays and numbers that make this problem the one that it is.
    """

    def __init__(
        self,
        communicator: Any,
        tolerance: float,
        *,
        out: str | os.PathLike[str] | None = None,
        inputs: Sequence[Any] | None = None,
        sensitivity: float = 1.0,
        sites: Mapping[str, Site] | None = None,
        errors: Adding = "quadrature",
        patience: int = 3,
        method: Method = "auto",
        checkpoint_seconds: float = 300,
    ) -> None:
        self._settings = Settings(
            job="Controller",
            tolerance=tolerance,
            method=method,
            checkpoint_seconds=checkpoint_seconds,
        )
        if out is not None and not isinstance(inputs, list | tuple):
            raise InputError(
                "out needs inputs: a list of the arrays and numbers that define the problem, so "
                "that another problem's checkpoint is never resumed"
            )
        self._outlook = Outlook("step", 1, sensitivity, None, sites, errors, patience)
        self._world = World() if communicator is None else World.of(communicator)
        self._out, self._inputs = out, inputs or ()
        self._ledger = Ledger.opened(self._settings.tolerance, method, reserve=0.0)
        self._keeper: Keeper | None = None
        self._carried: Carried | None = None
        self._meter: Meter | None = None
        self._outlooks: list[Outlook] = []
        """Every rank's, if they have been gathered since the last step."""
        self._held, self._step, self._total = ExitStack(), ExitStack(), 0
        self._measured: dict[str, float] | None = None
        """Set while a step is open."""
        self._agreed: float | None = None
        """Rank 0's residual at the start of the round, since all ranks must judge alike."""
        self._undone = False
        """Whether the last round was rolled back, and no step has been taken since."""

    @property
    def error(self) -> float:
        """The modelled error of the rounds so far, in the terms of the tolerance."""
        return self._ledger.standing.budget.spent

    @property
    def rounds(self) -> list[dict[str, Any]]:
        return self._ledger.rounds.entries

    def _values(self) -> Any:
        assert self._carried
        values = self._carried.values
        return values[0] if len(values) == 1 else tuple(values)

    def _heading(self, values: Sequence[Any]) -> Heading:
        world = self._world
        world.on_all(lambda: require_numbers("inputs", self._inputs))
        mine = world.on_all(lambda: loop_digests(self._inputs, values, self._outlook))
        identity = loop_identity(self._settings, world.all_gather(mine))
        gpu = world.all_gather(any(map(on_gpu, [*values, *self._inputs])))[0]
        return Heading(identity, "gpu" if gpu else "cpu", world.size)

    def resume(self, *values: Any, tuners: Sequence[Any] = ()) -> Any:
        """Give all that your steps change, as it starts. Returns it, or the last checkpoint's.

        Checkpoints also hold what the `tuners` learn, and they are restored in place.
        """
        if self._carried:
            raise InputError("resume was called twice: make a Controller for each loop")
        world = self._world
        self._carried = world.on_all(lambda: Carried(world.rank, values, tuners))
        if self._out is not None:
            directory, heading = Directory.agreed(world, self._out), self._heading(values)
            signals = self._held.enter_context(Signals(world))
            world.on_root(lambda: self._held.enter_context(directory.locked()))
            self._held.callback(self._carried.close)
            world.on_root(lambda: directory.finished(heading.identity))
            team = Ranks(world, self._carried)
            self._keeper = Keeper(world, team, directory, heading, self._ledger, signals)
            self._keeper.resume()
        return self._values()

    def _look_ahead(self, taken: int, **changes: Any) -> None:
        left = self._total - self._ledger.steps - taken
        self._outlook = replace(self._outlook, steps_left=left, **changes)

    def _open_round(self, carried: Carried) -> Meter:
        self._start, self._first = time.perf_counter(), self._outlook
        self._outlooks = self._outlooks or self._world.all_gather(self._outlook)
        self._plan = self._ledger.plan(self._outlooks)
        meter = Meter(self._plan, self._outlook, self._world.rank, self._world.size)
        self._before = carried.copies() if meter.may_be_undone else []
        return meter

    def steps(self, count: int) -> Iterator[int]:
        """Like `range(count)`, from the checkpoint on. A step that is rolled back comes again."""
        if not self._carried:
            raise InputError("call resume before steps, with all that the steps change")
        self._settle()
        if not isinstance(count, Integral) or count < self._ledger.steps:
            raise InputError(
                f"count = {count!r}, but it must be a whole number, no less than the "
                f"{self._ledger.steps} steps that are done"
            )
        self._total, self._outlooks = count, []
        self._look_ahead(0)
        try:
            while self._outlook.steps_left:
                self._meter, self._undone = self._meter or self._open_round(self._carried), False
                step = self._meter.step(self._outlook, method=self._settings.method)
                self._measured = self._step.enter_context(step)
                yield self._ledger.steps + self._meter.taken
                if self._measured is not None:
                    raise InputError("a step ended without a call to advance")
        finally:
            self._abandon_step()

    def _abandon_step(self) -> None:
        self._measured = None
        self._step.__exit__(GeneratorExit, GeneratorExit(), None)

    def _settle(self) -> None:
        """After a loop, which may have been left in the middle of a round."""
        self._abandon_step()
        if self._meter and self._meter.taken:
            self._close_round(self._meter, saved=False)
        self._meter = None
        if self._undone:
            raise AccuracyError(
                "the loop was left in a round that broke the budget, so its last steps are void: "
                "pass stop=True to advance, in place of break"
            )

    def _close_round(self, meter: Meter, saved: bool) -> None:
        """It is not `saved` if a step was left half done, or a resumed loop would pass its end."""
        self._meter, mine = None, (meter.report(), self._outlook, time.perf_counter() - self._start)
        reports, outlooks, seconds = zip(*self._world.all_gather(mine), strict=True)
        ledger, self._outlooks = self._ledger, list(outlooks)
        ends = replace(self._first, residual=self._agreed), outlooks[0]
        verdict = ledger.enter(self._plan, reports, ends, max(seconds)).verdict
        ledger.seconds["solve"] = ledger.seconds.get("solve", 0.0) + max(seconds)
        self._undone = verdict == "rolled back"
        if not self.error <= self._settings.tolerance * _ROUNDING:
            raise AccuracyError(
                f"the measured errors come to {self.error:.2g} even with no narrow blocks planned, "
                f"but tolerance = {self._settings.tolerance:g}"
            )
        if not self._undone:
            self._agreed = outlooks[0].residual
        elif self._carried:
            self._carried.update(self._before)
            self._outlook, self._outlooks = self._first, []
        if self._keeper:
            self._keeper.keep_round(self._settings.checkpoint_seconds if saved else None)

    def advance(
        self,
        *values: Any,
        residual: float | None = None,
        measured: Mapping[str, float] | None = None,
        sites: Mapping[str, Site] | None = None,
        stop: bool = False,
    ) -> Any:
        """End a step with its values. Returns those to go on from, which a rollback makes older.

        `measured` has this rank's errors at `Narrowed` sites, and `sites` replaces the old ones.
        `stop`, which must be the same on every rank, ends the loop if its last round stands.
        """
        if self._measured is None or not (self._carried and self._meter):
            raise InputError("advance must be called once in each step of Controller.steps")
        self._measured.update(measured or {})
        self._measured = None
        self._step.close()
        self._carried.update(values)
        residual = None if residual is None else float(residual)
        self._look_ahead(self._meter.taken, residual=residual, sites=sites or self._outlook.sites)
        if stop or not self._meter.goes_on(self._outlook):
            self._close_round(self._meter, saved=not stop)
        if stop and not self._undone:
            self._outlook = replace(self._outlook, steps_left=0)
        return self._values()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: type[BaseException] | None, error: Any, trace: Any) -> None:
        with ExitStack() as stack:
            self._abandon_step()
            if kind:  # the other ranks may be anywhere
                self._held.__exit__(kind, error, trace)
                return
            stack.callback(self._world.close)
            stack.enter_context(self._held)
            self._settle()
            if self._keeper:
                self._keeper.settle()
