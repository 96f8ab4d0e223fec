"""A shard's runner on a thread of its own, so that its rank is never stuck waiting for it.

A shard that waits for its neighbours, in NCCL or for mail, still answers its rank. That is how
one shard's failure reaches the others instead of hanging them.
"""

import traceback
from dataclasses import dataclass
from queue import Empty, SimpleQueue
from threading import Thread
from typing import Any

from hpcmix.cluster.exchange import Mail
from hpcmix.cluster.runner import Runner
from hpcmix.core.errors import ClusterError, DeviceError, HpcmixError

_PATIENCE = 0.5  # seconds before a shard answers that it is busy


@dataclass(frozen=True)
class Busy:
    pass


@dataclass(frozen=True)
class Posted:
    mail: Mail


@dataclass(frozen=True)
class Done:
    value: Any


@dataclass(frozen=True)
class Failed:
    error: HpcmixError
    lost: bool = False
    """Whether the shard's process is gone, which makes its neighbours fail in turn."""


Status = Busy | Posted | Done | Failed


def out_of_memory(error: MemoryError) -> DeviceError:
    return DeviceError(f"out of memory ({error}): share the job among more GPUs or nodes")


class Host:
    """Lives in its rank's process, or in a Dask worker as an actor."""

    def __init__(self, index: int) -> None:
        self._index = index
        self._runner = Runner(index, self._swap)
        self._statuses: SimpleQueue[Status] = SimpleQueue()
        self._inbox: SimpleQueue[Mail | None] = SimpleQueue()

    def _swap(self, mail: Mail) -> Mail:
        self._statuses.put(Posted(mail))
        if (answer := self._inbox.get()) is None:
            raise ClusterError("the run was stopped")
        return answer

    def _work(self, method: str, arguments: tuple[Any, ...]) -> None:
        try:
            self._statuses.put(Done(getattr(self._runner, method)(*arguments)))
        except HpcmixError as error:
            self._statuses.put(Failed(error))
        except MemoryError as error:
            self._statuses.put(Failed(out_of_memory(error)))
        except BaseException:
            trace = traceback.format_exc()
            self._statuses.put(Failed(ClusterError(f"shard {self._index} failed:\n{trace}")))

    def start(self, call: tuple[str, tuple[Any, ...]]) -> Status:
        Thread(target=self._work, args=call, daemon=True).start()
        return self.wait(None)

    def wait(self, mail: Mail | None) -> Status:
        """Deliver any mail, and give the shard's next status."""
        if mail is not None:
            self._inbox.put(mail)
        try:
            return self._statuses.get(timeout=_PATIENCE)
        except Empty:
            return Busy()

    def close(self, _: None) -> Status:
        self._inbox.put(None)
        self._runner.close()
        return Done(None)
