"""Bringing up a run's shards, wherever they are, and joining them to one another."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from itertools import accumulate, pairwise

from hpcmix.cluster.hiring import Hired
from hpcmix.cluster.layout import Layout, Seat, choose_layout
from hpcmix.cluster.team import Crew, OwnProcess, Solo, Team
from hpcmix.cluster.world import World
from hpcmix.core.errors import DeviceError
from hpcmix.core.plan import Device


def _indices(world: World, count: int) -> list[range]:
    ends = accumulate(world.all_gather(count), initial=0)
    return [range(start, stop) for start, stop in pairwise(ends)]


def _form(world: World, layout: Layout, hired: Hired | None, stack: ExitStack) -> Team:
    if hired is None and not (layout.gpus or layout.cpu_workers):
        if world.size == 1:
            return Solo()
        return Crew(world, OwnProcess(world.rank), _indices(world, 1))
    from hpcmix.cluster import workers
    from hpcmix.cluster.actors import Actors

    if hired is None:
        own = workers.own_workers(layout.gpus, layout.cpu_workers)
        hired = world.on_all(lambda: stack.enter_context(own))
    indices = _indices(world, len(hired.addresses))
    actors = world.on_all(lambda: Actors(*hired, indices[world.rank]))
    stack.callback(actors.release)
    return Crew(world, actors, indices)


def _connect(team: Team, device: Device, own_workers: bool) -> str:
    places = team.call("locate", device != "cpu")
    bare = [index for index, place in enumerate(places) if not place.gpu]
    # Dask-CUDA only logs it when a worker gets no GPU.
    if device == "gpu" and bare:
        raise DeviceError(f"shard {bare[0]} on {places[bare[0]].host} cannot use its GPU")
    nccl_id = None
    if team.size > 1 and not bare:
        # A user's workers may be joined by others on other hosts, in a later run.
        loopback = own_workers and len({place.host for place in places}) == 1
        nccl_id = team.call("prepare_nccl", len(set(places)) < team.size, loopback)[0]
    team.call("connect", team.size, not bare, nccl_id)
    return "cpu" if bare else "gpu"


@contextmanager
def assemble(
    world: World, device: Device, workers: int, hired: Hired | None
) -> Iterator[tuple[Team, str]]:
    """The team of shards, and whether they are on the "cpu" or the "gpu"."""
    layout = Layout(device)
    if hired is None:
        seats = world.all_gather(world.on_all(lambda: Seat.here(device, workers)))
        layout = choose_layout(seats, world.rank, workers)
    with ExitStack() as stack:
        team = _form(world, layout, hired, stack)
        stack.callback(team.close)
        limits = world.all_gather([layout.threads] * max(layout.cpu_workers, len(layout.gpus), 1))
        if hired is None:
            team.call("limit_threads", [threads for rank in limits for threads in rank])
        yield team, _connect(team, layout.device, own_workers=hired is None)
