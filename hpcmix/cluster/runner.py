"""What runs on each shard: it holds the solver, and does as the controller says."""

import math
import socket
import time
from collections.abc import Callable
from contextlib import AbstractContextManager, ExitStack
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
from threadpoolctl import threadpool_limits

from hpcmix.cluster import checkpoint, exchange, result
from hpcmix.cluster.job import Answer, Outlook
from hpcmix.cluster.jobfile import Order
from hpcmix.cluster.shard import Shard
from hpcmix.control.budget import Report, RoundPlan
from hpcmix.core import devices
from hpcmix.core.plan import precision
from hpcmix.core.record import record
from hpcmix.core.split import Split

_TIGHTEST = 2.0**-53  # as an ambient rtol, this means "at least FP64"
_LOOSEST = 1e-2


@dataclass(frozen=True)
class Place:
    host: str
    gpu: str | None
    """The identity of the shard's GPU, if it has one."""


class Runner:
    """Each public method is called on every shard at once."""

    def __init__(self, index: int, swap: Callable[[exchange.Mail], exchange.Mail] | None) -> None:
        self._index, self._swap = index, swap
        self._held = ExitStack()

    def locate(self, look_for_gpu: bool) -> Place:
        gpus = devices.visible_gpus() if look_for_gpu else ()
        return Place(socket.gethostname(), gpus[0].identity if gpus else None)

    def prepare_nccl(self, shared_gpus: bool, loopback: bool) -> Any:
        """Set NCCL's environment. The first shard returns the id that all of them join by."""
        exchange.configure_nccl(self._index, shared_gpus, loopback)
        return exchange.new_nccl_id() if self._index == 0 else None

    def connect(self, count: int, gpu: bool, nccl_id: Any) -> None:
        link: exchange.Exchange = exchange.Alone()
        if count > 1 and gpu:
            link = exchange.Nccl(self._index, count, nccl_id)
        elif count > 1 and self._swap:
            link = exchange.Relay(self._index, count, self._swap)
        self._held.callback(link.close)
        self._shard = Shard(self._index, count, devices.require_cupy() if gpu else np, link)

    def limit_threads(self, threads: list[int]) -> None:
        self._held.enter_context(threadpool_limits(threads[self._index], "blas"))

    def _precision(self, rtol: float = _TIGHTEST) -> AbstractContextManager[object]:
        return precision(
            rtol=rtol,
            # Only the bound by entries is as good as FP64 on matrices that decay.
            bound="entry" if rtol == _TIGHTEST else "norm",
            method=self._settings.method,
            split=Split(),  # whatever plan surrounds the run
            device="cpu" if self._shard.xp is np else "gpu",
        )

    def load(self, order: Order) -> dict[str, int]:
        """Returns the digests of this shard's rows of the inputs."""
        self._settings = order.settings
        with self._precision():
            self._solver = order.job.solver(self._shard, order.settings.tolerance)
        return self._shard.digests

    def begin(self) -> Outlook:
        self._answer: Answer | None = None
        with self._precision():
            self._solver.begin()
        return self._solver.outlook()

    def advance(self, plan: RoundPlan) -> tuple[Report, Outlook]:
        """Take the plan's steps, or those that are left of this phase."""
        start, outlook = time.perf_counter(), self._solver.outlook()
        phase, errors = outlook.phase, list[float]()
        with record() as log:
            while len(errors) < plan.steps and outlook.steps_left and outlook.phase == phase:
                rtol = min(max(plan.allowance / outlook.sensitivity, _TIGHTEST), _LOOSEST)
                before = len(log)
                with self._precision(rtol):
                    self._solver.step()
                # FP64's own worst-case bound may exceed the rtol that asked for it.
                proved = max((call.bound for call in log[before:]), default=0.0)
                errors.append(outlook.sensitivity * min(proved, rtol))
                outlook = self._solver.outlook()
        product_seconds = sum(call.seconds for call in log)  # waits for the GPU
        most = max(log, key=lambda call: (call.planes, -call.native_share), default=None)
        report = Report(
            steps=len(errors),
            seconds=time.perf_counter() - start,
            error=math.hypot(*errors),
            flops=sum(call.flops for call in log),
            emulated_flops=sum(call.flops * (1 - call.native_share) for call in log),
            product_seconds=product_seconds,
            planes=most.planes if most else 0,
            method=most.method if most else "native",
        )
        return report, outlook

    def finish(self) -> Answer:
        """The answer's values stay on the shard."""
        with self._precision():
            self._answer = self._solver.finish()
        return replace(self._answer, values={})

    def write_result(self, draft: Path, turn: int) -> None:
        if turn == self._index and self._answer:
            result.write_values(draft, self._answer.values, first=turn == 0)

    def save(self, folder: Path) -> tuple[str, dict[str, Any]]:
        return checkpoint.write_shard(folder, self._shard, self._solver.state)

    def inspect(self, folder: Path, manifest: checkpoint.Manifest) -> bool:
        return checkpoint.is_intact(folder, manifest, self._shard)

    def restore(self, folder: Path, manifest: checkpoint.Manifest) -> Outlook:
        self._solver.state = checkpoint.read_state(folder, manifest, self._shard)
        return self._solver.outlook()

    def close(self) -> None:
        self._held.close()
