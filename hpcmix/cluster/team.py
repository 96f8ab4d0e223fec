"""All the shards of a run, called as one from every rank."""

from collections.abc import Sequence
from typing import Any, Protocol

from hpcmix.cluster.exchange import Mail
from hpcmix.cluster.host import Busy, Done, Failed, Host, Posted, Status, out_of_memory
from hpcmix.cluster.runner import Runner
from hpcmix.cluster.world import World
from hpcmix.core.errors import ClusterError, WorkerLostError


class Team(Protocol):
    size: int

    def call(self, method: str, *arguments: Any) -> list[Any]:
        """Call a method of every shard's `Runner`. Each rank gets all the values, in order."""

    def close(self) -> None: ...


class Solo:
    """One shard, in this thread."""

    size = 1

    def __init__(self) -> None:
        self._runner = Runner(0, None)

    def call(self, method: str, *arguments: Any) -> list[Any]:
        try:
            return [getattr(self._runner, method)(*arguments)]
        except MemoryError as error:
            raise out_of_memory(error) from error

    def close(self) -> None:
        self._runner.close()


class Ranks:
    """A shard in each rank's own thread. None of its methods may wait for another shard."""

    def __init__(self, world: World, shard: object) -> None:
        self._world, self._shard, self.size = world, shard, world.size

    def call(self, method: str, *arguments: Any) -> list[Any]:
        mine = self._world.on_all(lambda: getattr(self._shard, method)(*arguments))
        return self._world.all_gather(mine)

    def close(self) -> None:
        pass


class Hosts(Protocol):
    """The shards that one rank drives."""

    def ask(self, method: str, arguments: dict[int, Any]) -> dict[int, Status]:
        """Call a method of some `Host`s at once, each with its own argument."""

    def losses(self) -> dict[int, Status]:
        """A failure for each that is known to be gone."""


class OwnProcess:
    def __init__(self, index: int) -> None:
        self._host = Host(index)

    def ask(self, method: str, arguments: dict[int, Any]) -> dict[int, Status]:
        return {index: getattr(self._host, method)(value) for index, value in arguments.items()}

    def losses(self) -> dict[int, Status]:
        return {}


class Crew:
    """Shards on any ranks. The ranks watch them in lockstep, and carry CPU shards' mail."""

    def __init__(self, world: World, hosts: Hosts, indices: Sequence[range]) -> None:
        """`indices[rank]` are the shards of that rank."""
        self._world, self._hosts, self._indices = world, hosts, indices
        self._mine = indices[world.rank]
        self.size = indices[-1].stop

    def _deliver(self, posted: dict[int, Mail]) -> dict[int, Mail]:
        parcels = [
            [
                (sender, to, mail[to])
                for sender, mail in posted.items()
                for to in mail
                if to in shards
            ]
            for shards in self._indices
        ]
        delivered: dict[int, Mail] = {index: {} for index in self._mine}
        for parcel in self._world.all_to_all(parcels):
            for sender, to, array in parcel:
                delivered[to][sender] = array
        return delivered

    def _gather(self, mine: dict[int, Status]) -> list[Status]:
        """Every shard's status, without its mail."""
        brief = [Posted({}) if isinstance(status, Posted) else status for status in mine.values()]
        return [status for rank in self._world.all_gather(brief) for status in rank]

    def _poll(self, mine: dict[int, Status]) -> dict[int, Status]:
        """If one shard is busy for long, it may be waiting for an idle one that has died."""
        busy = [index for index, status in mine.items() if isinstance(status, Busy)]
        mine = mine | self._hosts.ask("wait", dict.fromkeys(busy))
        return mine | self._hosts.losses()

    def call(self, method: str, *arguments: Any) -> list[Any]:
        mine = self._hosts.ask("start", dict.fromkeys(self._mine, (method, arguments)))
        while True:
            statuses = self._gather(mine)
            if any(isinstance(status, Failed) for status in statuses):
                # One more look, since the cause may be a death that has not yet been seen.
                statuses += self._gather(self._hosts.ask("wait", dict.fromkeys(self._mine)))
                errors = [status.error for status in statuses if isinstance(status, Failed)]
                raise max(errors, key=lambda error: isinstance(error, WorkerLostError))
            if len(values := [s.value for s in statuses if isinstance(s, Done)]) == self.size:
                return values
            if Busy() in statuses:
                mine = self._poll(mine)
            elif values:
                raise ClusterError(f"some shards left {method} while others wait to exchange")
            else:
                posted = {index: s.mail for index, s in mine.items() if isinstance(s, Posted)}
                mine = self._hosts.ask("wait", self._deliver(posted))

    def close(self) -> None:
        self._hosts.ask("close", dict.fromkeys(self._mine))
