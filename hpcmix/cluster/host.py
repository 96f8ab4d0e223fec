"""A shard's runner on a thread of its own, so that its rank is never stuck waiting for it.

A shard that waits for its neighbours, in NCCL or for mail, still answers its rank. That is how
one shard's failure reaches the others instead of hanging them.
"""

import gc
import traceback
from collections import deque
from collections.abc import Callable
from dataclasses import dataclass
from queue import Empty, SimpleQueue
from threading import Thread
from typing import Any

from hpcmix.cluster.exchange import Mail
from hpcmix.cluster.runner import Runner
from hpcmix.core.errors import ClusterError, DeviceError, HpcmixError

_PATIENCE = 0.5  # seconds before a shard answers that it is busy
_LAST_PATIENCE = 5.0  # for a shard to notice that it is closed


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


Status = Busy | Posted | Done | Failed


def out_of_memory(error: MemoryError) -> DeviceError:
    return DeviceError(f"out of memory ({error}): share the job among more GPUs or nodes")


class Host:
    """Lives in its rank's process, or in a Dask worker as an actor."""

    def __init__(self, index: int) -> None:
        self._index = index
        self._runner = Runner(index, self._post)
        self._statuses: SimpleQueue[Status] = SimpleQueue()
        self._inbox: SimpleQueue[Mail | None] = SimpleQueue()
        self._awaited: deque[list[Mail]] = deque()
        self._thread: Thread | None = None

    def _post(self, mail: Mail) -> Callable[[], Mail]:
        """Answers come in the order of posting, but may be collected in any."""
        self._statuses.put(Posted(mail))
        self._awaited.append(slot := list[Mail]())

        def collect() -> Mail:
            while not slot:
                if (answer := self._inbox.get()) is None:
                    raise ClusterError("the run was stopped")
                self._awaited.popleft().append(answer)
            return slot.pop()

        return collect

    def _call(self, call: Any) -> Any:
        method, arguments = call
        return getattr(self._runner, method)(*arguments)

    def _work(self, call: Any) -> None:
        try:
            self._statuses.put(Done(self._call(call)))
        except HpcmixError as error:
            self._statuses.put(Failed(error))
        except MemoryError as error:
            self._statuses.put(Failed(out_of_memory(error)))
        except BaseException:
            trace = traceback.format_exc()
            self._statuses.put(Failed(ClusterError(f"shard {self._index} failed:\n{trace}")))

    def start(self, call: tuple[str, tuple[Any, ...]]) -> Status:
        self._thread = Thread(target=self._work, args=[call], daemon=True)
        self._thread.start()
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
        if self._thread:
            self._thread.join(_LAST_PATIENCE)
        # A shard that takes over here needs the memory that these may hold.
        del self._runner
        self._statuses = SimpleQueue()
        gc.collect()
        return Done(None)
