"""Signals that ask a run to stop. A handler only notes one, and the ranks act on it together."""

import logging
import signal
import threading
import time
from typing import Any, NoReturn, Self

from hpcmix.cluster.slurm import requeue
from hpcmix.cluster.world import World
from hpcmix.core.errors import ClusterError, Interrupted, Stopped

STOPPING = signal.SIGINT, signal.SIGTERM, signal.SIGUSR1

_ECHO = 1.0  # seconds in which a launcher may pass on a Ctrl-C that has come already
_log = logging.getLogger("hpcmix")


class Signals:
    """In the main thread, it takes over those that the program neither handles nor ignores."""

    def __init__(self, world: World) -> None:
        self._world, self._before = world, dict[int, Any]()
        self.received, self._received_at = 0, 0.0
        self.deferring = False
        """Whether there is work that a Ctrl-C should wait to save."""

    def _note(self, number: int, _: object) -> None:
        impatient = self.received and time.monotonic() - self._received_at > _ECHO
        if self._before[number] is signal.default_int_handler and (impatient or not self.deferring):
            raise KeyboardInterrupt
        if not self.received:
            self.received, self._received_at = number, time.monotonic()

    def __enter__(self) -> Self:
        if threading.current_thread() is threading.main_thread():
            for number in STOPPING:
                if signal.getsignal(number) in (signal.SIG_DFL, signal.default_int_handler):
                    self._before[number] = signal.signal(number, self._note)
        return self

    def agreed(self) -> int:
        """A signal that any rank has had, or 0."""
        return max(self._world.all_gather(self.received))

    def stop(self, number: int, kept: str = "nothing new to save") -> NoReturn:
        self.received = self.received or number
        if self._world.rank == 0:
            name = signal.Signals(number).name
            _log.warning("stopped by %s, with %s. Run it again to go on", name, kept)
        raise Interrupted if number == signal.SIGINT else Stopped

    def heed(self) -> None:
        """Stop now if any rank has been asked to."""
        if number := self.agreed():
            self.stop(number)

    def __exit__(self, _: object, error: BaseException | None, __: object) -> None:
        try:
            if isinstance(error, ClusterError):  # the same signal may have ended the workers
                self.heed()
        except Stopped as stopped:
            error = stopped
            raise
        finally:
            if isinstance(error, Stopped):
                self._world.on_root(lambda: None if self.received == signal.SIGINT else requeue())
            for number, handler in self._before.items():
                signal.signal(number, handler)
        # It came when the work was all but done, so it takes its usual course now.
        if not error and self.received in (signal.SIGINT, signal.SIGTERM):
            signal.raise_signal(self.received)
