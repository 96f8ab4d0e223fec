from types import SimpleNamespace

import pytest

import hpcmix
from hpcmix.cluster.layout import Layout, Seat, choose_layout
from hpcmix.core import devices
from hpcmix.core.devices import Gpu


def seat(host="n1", gpus="", cores=range(8)):
    """Each letter of `gpus` is a device's identity."""
    return Seat(host, frozenset(cores), tuple(Gpu(str(at), name) for at, name in enumerate(gpus)))


def gpus_by_rank(*seats):
    return [choose_layout(seats, rank, 0).gpus for rank in range(len(seats))]


def test_one_rank_with_one_device_needs_no_worker():
    assert choose_layout([seat(gpus="a")], 0, 0) == Layout("gpu")
    assert choose_layout([seat()], 0, 0) == Layout("cpu")


def test_ranks_drive_the_gpus_that_they_see_and_share_out_common_ones():
    assert gpus_by_rank(seat("n1", "ab"), seat("n2", "ab")) == [("0", "1")] * 2
    assert gpus_by_rank(*[seat(gpus="abcd")] * 2) == [("0", "2"), ("1", "3")]
    assert gpus_by_rank(*(seat(gpus=name) for name in "abcd")) == [("0",)] * 4
    assert gpus_by_rank(seat(gpus="ab"), seat(gpus="cd")) == [("0", "1")] * 2
    assert gpus_by_rank(*[seat(gpus="ab")] * 3) == [("0",), ("1",), ("0",)]


def test_cpu_shards_share_out_their_cores():
    assert choose_layout([seat()] * 2, 1, 2) == Layout("cpu", cpu_workers=2, threads=2)
    assert choose_layout([seat(cores=[0])], 0, 4).threads == 1


def test_a_rank_without_a_gpu_is_named():
    with pytest.raises(hpcmix.DeviceError, match="rank 1 on n2 sees no GPU"):
        gpus_by_rank(seat("n1", "a"), seat("n2"))


@pytest.mark.parametrize("listed", ["3,1", "GPU-8932f937,GPU-11aa", "MIG-4b26998a"])
def test_workers_get_the_users_own_names_for_devices(monkeypatch, listed):
    names = listed.split(",")
    runtime = SimpleNamespace(getDeviceCount=lambda: len(names))
    monkeypatch.setattr(
        devices, "require_cupy", lambda: SimpleNamespace(cuda=SimpleNamespace(runtime=runtime))
    )
    monkeypatch.setattr(devices, "identity", str)
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", listed)
    assert [gpu.selector for gpu in devices.visible_gpus()] == names
