"""Lists of limits, and the observe and off modes, on the stand-ins."""

import time

import metal
import pytest
from launch import launch
from metal import buffer, send, stat
from metal_marks import governed, needs_standins
from simulator import MIB, eventually, log, worker_status
from test_heartbeat import FOR_EVER, Model
from test_metal_memory import room_mib
from test_mlx_on_metal import load

pytestmark = needs_standins

STRICT = {"VRAMGOV_LIMIT": "64M", "VRAMGOV_CACHE_LIMIT": "8M", "VRAMGOV_IDLE_TRIM": "20ms"}


@governed(VRAMGOV_LIMIT="64M,1=32M,GPU-5c2f=1G")
def test_a_list_gives_each_device_its_own_limit():
    assert [room_mib(each) for each in metal.devices(metal.c("MTLCopyAllDevices"))] == [64, 32]
    assert log().count("which this process cannot see") == 1


@pytest.mark.parametrize(
    ("limit", "advice"),
    [("0.25", "write 25%"), ("2=1G", "write 0=1GiB"), ("GPU-5c2f=1G", "write 0=1GiB")],
)
def test_a_limit_that_cannot_hold_ends_the_process_at_its_first_device(limit, advice):
    variables = {"preload": metal.LIBRARY, "VRAMGOV_LIMIT": limit, "VRAMGOV_LOG": "off"}
    done = launch(metal.BUILT / "growth", status=2, **variables)
    assert (done.stdout, advice in done.stderr) == ("", True)
    assert launch("echo", "ran", **variables).stdout == "ran\n"


@pytest.mark.parametrize(
    "mode",
    [
        pytest.param(mode, marks=governed(**STRICT, **FOR_EVER, VRAMGOV_MODE=mode))
        for mode in ("observe", "off")
    ],
)
def test_nothing_is_refused_trimmed_or_kept_resident(mode):
    model, mlx = Model(), load()
    model.decode()
    assert send(model.device, "recommendedMaxWorkingSetSize") == 96 * 1024 * MIB
    assert buffer(model.device, 100 * MIB)
    for size in 30, 70:
        mlx.use(size)
    requests = stat("requests")
    if mode == "observe":
        assert eventually(lambda: "VRAMGOV_LIMIT=384M" in log())
    time.sleep(0.2)
    assert (mlx.cached() // MIB, stat("requests")) == (100, requests)
    assert mode == "observe" or (log(), worker_status()) == ("", [])
