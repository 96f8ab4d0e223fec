"""What runs on each shard: it holds the solver, and does as the controller says."""

import copy
import socket
from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
from threadpoolctl import threadpool_info, threadpool_limits

from hpcmix.cluster import exchange, result, shard_file
from hpcmix.cluster.checkpoint import Manifest
from hpcmix.cluster.identity import stored_digest
from hpcmix.cluster.job import Answer
from hpcmix.cluster.jobfile import Order
from hpcmix.cluster.meter import Meter, in_fp64
from hpcmix.cluster.row_matrix import RowMatrix
from hpcmix.cluster.shard import Shard
from hpcmix.control.balance.outlook import Outlook
from hpcmix.control.balance.rounds import Report, RoundPlan
from hpcmix.core import devices
from hpcmix.products.route import assuming_rates, backend_of, known_rates


@dataclass(frozen=True)
class Place:
    host: str
    gpu: str | None
    """The identity of the shard's GPU, if it has one."""


class Runner(shard_file.Saver):
    """Each public method is called on every shard at once."""

    def __init__(self, index: int, post: exchange.Post | None) -> None:
        super().__init__(index)
        self._post, self._held, self._storable = post, ExitStack(), set[str]()
        self._before: dict[str, Any] | None = None
        """The state at the start of the round, if the round may be rolled back."""

    def locate(self, look_for_gpu: bool) -> Place:
        gpus = devices.visible_gpus() if look_for_gpu else ()
        return Place(socket.gethostname(), gpus[0].identity if gpus else None)

    def prepare_nccl(self, shared_gpus: bool, loopback: bool) -> Any:
        """Set NCCL's environment. The first shard returns the id that all of them join by."""
        exchange.configure_nccl(shared_gpus, loopback)
        return exchange.new_nccl_id() if self._index == 0 else None

    def connect(self, count: int, gpu: bool, nccl_id: Any) -> None:
        link: exchange.Exchange = exchange.Alone()
        if count > 1 and gpu:
            link = exchange.Nccl(self._index, count, nccl_id)
        elif count > 1 and self._post:
            link = exchange.Relay(count, self._post)
        self._held.callback(link.close)
        self._shard = Shard(self._index, count, devices.require_cupy() if gpu else np, link)
        self._ordinal = self._shard.xp.cuda.runtime.getDevice() if gpu else None

    def limit_threads(self, threads: list[int]) -> None:
        """To no more than the user's own limit."""
        if most := threads[self._index]:
            now = (pool["num_threads"] for pool in threadpool_info() if pool["user_api"] == "blas")
            self._held.enter_context(threadpool_limits(min([most, *now]), "blas"))

    def assume(self, rates: list[Any]) -> None:
        """Choose products' methods by these rates, one set for each shard."""
        if mine := rates[self._index]:
            self._held.enter_context(assuming_rates(backend_of(self._ordinal), mine))

    def load(self, order: Order, hashed: bool = True) -> dict[str, int]:
        """Returns the digests of this shard's rows of the inputs."""
        self._shard.hashed = hashed
        device = "cpu" if self._shard.xp is np else "gpu"
        self._ambient = {"method": order.settings.method, "device": device}
        with in_fp64(**self._ambient):
            self._solver = order.job.solver(self._shard, order.settings.tolerance)
        digests = dict(self._shard.digests)
        for name in sorted(order.job.sources() - digests.keys()):
            if (sources := getattr(order.job, name)) is not None:  # the solver reads it by itself
                digests[name] = 0 if self._index else stored_digest(sources)
        return digests

    def _start(self, action: Callable[[], None]) -> Outlook:
        self._answer: Answer | None = None
        with in_fp64(**self._ambient):
            action()
        return self._solver.outlook()

    def begin(self) -> Outlook:
        return self._start(self._solver.begin)

    def again(self) -> Outlook:
        return self._start(self._solver.again)

    def advance(self, plan: RoundPlan) -> tuple[Report, Outlook]:
        """Take the plan's steps, or those that are left of this phase."""
        solver, outlook = self._solver, self._solver.outlook()
        meter = Meter(plan, outlook, self._index, self._shard.count)
        self._before = None  # so that the next copy can have its memory
        self._before = copy.deepcopy(solver.state) if meter.may_be_undone else None
        while meter.goes_on(outlook):
            with meter.step(outlook, **self._ambient) as measured:
                measured.update(solver.step() or {})
            outlook = solver.outlook()
        if outlook.phase not in self._storable:  # found now, and not at the first checkpoint
            shard_file.split_state(solver.state)
            self._storable.add(outlook.phase)
        report = meter.report()
        # A job with no products must not start their compiler.
        if any(reading.bound is not None for reading in report.sites.values()):
            report = replace(report, rates=known_rates(backend_of(self._ordinal)))
        return report, outlook

    def roll_back(self) -> Outlook:
        assert self._before is not None
        self._solver.state = self._before
        return self._solver.outlook()

    def finish(self) -> Answer:
        """The answer's values stay on the shard, and only their names are returned."""
        self._before = None
        with in_fp64(**self._ambient):
            self._answer = self._solver.finish()
        return replace(self._answer, values=dict.fromkeys(self._answer.values))

    def answer(self) -> Answer | None:
        return self._answer

    def write_result(self, draft: Path, turn: int) -> None:
        if turn == self._index and self._answer:
            result.write_values(draft, self._answer.values, first=turn == 0)

    def _tuners(self) -> dict[str, Any]:
        return shard_file.tuners_among(vars(self._solver))

    def save(self, folder: Path) -> dict[str, Any]:
        """Start to write this shard's file. Returns the state that belongs in the manifest."""
        arrays, values = shard_file.split_state(self._solver.state)
        if self._index:
            arrays = {name: one for name, one in arrays.items() if isinstance(one, RowMatrix)}
        self._write_behind(folder, arrays, self._tuners())
        return values

    def inspect(self, folder: Path, manifest: Manifest) -> str | None:
        return shard_file.damage(folder, manifest, slice(self._index, None, self._shard.count))

    def restore(self, folder: Path, manifest: Manifest) -> Outlook:
        self._solver.state = shard_file.read_state(folder, manifest, self._shard)
        if len(manifest.digests) == self._shard.count:  # or else they were tuned on other rows
            shard_file.restore_tuners(folder, self._index, self._tuners())
        return self._solver.outlook()

    def close(self) -> None:
        self._held.close()
        super().close()
