"""Each setting that can be changed takes effect, and each that cannot changes nothing."""

import json
import re

import pytest
from launch import program
from puppets import SPILL, comes_to_rest, holds_still
from simulator import MIB, eventually


def test_the_ceiling_goes_down_and_up(stage):
    server = stage.on_cuda(live=[2], cached=[8, 6, 4])
    sentence = server.set("cache-limit=10M")
    assert sentence == "VRAMGOV_CACHE_LIMIT is now 10MiB (was 2GiB); released 8MiB"
    assert server.used_mib() == 2 + 10
    server.gpu.allocate_and_free(30)
    assert server.used_mib() <= 2 + 10
    server.set("cache-limit=")
    server.gpu.allocate_and_free(30)
    assert server.used_mib() <= 2 + 10  # as by default, only a size that repeats is kept
    server.gpu.allocate_and_free(30)
    assert server.used_mib() >= 2 + 30


def test_the_ceiling_reaches_pools(stage):
    server = stage.on_cuda()
    server.use_pool(2, 100)
    server.set("cache-limit=32M")
    assert server.used_mib() <= 2 + 32


def test_the_ceiling_reaches_mlx_both_ways(stage):
    server = stage.on_metal()
    server.mlx("use", 64)
    server.set("cache-limit=16M")
    assert server.used_mib() <= 16
    server.set("cache-limit=1G")
    server.mlx("use", 64)
    server.mlx("use", 200)
    assert server.used_mib() >= 264


def test_a_new_idle_trim_needs_no_more_work_and_off_calls_it_off(stage):
    server = stage.on_cuda(cached=[8])
    server.set("idle-trim=1h")
    assert server.used_mib() == 8
    server.set("idle-trim=10ms")
    assert eventually(lambda: server.used_mib() == 0)
    server.set("idle-trim=off")
    server.gpu.allocate_and_free(8)
    assert holds_still(server.used_mib) and server.used_mib() == 8


def test_reuse_goes_off_and_on(stage):
    server = stage.on_cuda(cached=[8])
    assert server.set("reuse=off").endswith("released 8MiB")
    server.gpu.allocate_and_free(4)
    assert server.used_mib() == 0
    server.set("reuse=on")
    before = server.stat("allocations")
    for _ in range(3):
        server.gpu.allocate_and_free(4)
    assert server.stat("allocations") == before + 1


def test_a_limit_comes_and_goes(stage):
    server = stage.on_cuda(live=[20], cached=[30], CUDASIM_MEMORY="256M")
    server.set("limit=32M")
    assert (server.used_mib(), server.card_mib()) == (20, [12, 32])
    assert not server.gets(14) and server.gets(12)
    assert "device 0 is 16MiB over it" in server.set("limit=16M")
    assert (server.card_mib(), server.gets(2), server.is_intact()) == ([0, 16], False, True)
    server.set("limit=off")
    assert server.gets(100)
    assert server.card_mib() == [256 - 132, 256]


def test_a_new_limit_counts_the_pools_and_small_blocks_from_before_it(stage):
    server = stage.on_cuda()
    server.use_pool(2, 100)
    for _ in range(5):
        server.gpu.allocate(MIB // 2)
    server.set("limit=64M")
    while server.gets(2):
        assert server.used_mib() <= 64
    assert server.used_mib() == 64


def test_a_limit_comes_and_goes_on_metal(stage):
    server = stage.on_metal()

    def working_set_mib():
        return server.metal.send(server.device, "recommendedMaxWorkingSetSize") / MIB

    assert server.metal.buffer(server.device, 20 * MIB)
    server.set("limit=32M")
    assert not server.metal.buffer(server.device, 14 * MIB)
    assert (working_set_mib(), server.used_mib()) == (32, 20)
    server.set("limit=off")
    assert server.metal.buffer(server.device, 14 * MIB)
    assert working_set_mib() == 96 * 1024


def test_the_resident_limit_goes_down_and_up(stage):
    server = stage.on_cuda(live=[4] * 6, **SPILL)
    assert "16MiB over it" in server.set("resident-limit=8M")
    assert eventually(lambda: server.used_mib() == 8)
    server.set("resident-limit=off")
    assert eventually(lambda: server.is_intact() and server.used_mib() == 24)


def test_the_idle_spill_and_the_spill_limit_change(stage):
    server = stage.on_cuda(live=[4] * 6, **SPILL)
    server.set("spill-limit=8M")
    server.set("idle-spill=10ms")
    assert eventually(lambda: server.used_mib() == 16)
    assert holds_still(server.used_mib)
    server.set("spill-limit=1G")
    assert server.is_intact()
    assert eventually(lambda: server.used_mib() == 0)


def test_the_keep_alive_and_the_heartbeat_change(stage):
    server = stage.on_metal(VRAMGOV_KEEP_ALIVE="forever", VRAMGOV_HEARTBEAT="1h")
    server.run_a_wired_model()
    for change, beats in (
        ("heartbeat=5ms", True),
        ("keep-alive=off", False),
        ("keep-alive=1h", True),
    ):
        server.set(change)
        assert server.starts_beating() if beats else comes_to_rest(server.beats)


def test_the_log_and_the_name_change(stage):
    server, path = stage.on_cuda(live=[2]), stage.scratch / "new.log"
    server.set("log=trace", "log-format=json", f"log-file={path}", 'name=a "b"')
    server.name, old_log = 'a "b"', server.log()
    server.hold(6)
    lines = [json.loads(line) for line in path.read_text().splitlines()]
    assert any("6MiB" in line["message"] and line["name"] == server.name for line in lines)
    server.set("log=off")
    size = path.stat().st_size
    server.hold(6)
    server.finish()
    assert (path.stat().st_size, server.log()) == (size, old_log)


@pytest.mark.parametrize("change", ["cache-limit=0", "reuse=off", "idle-trim=10ms"])
def test_on_the_host_the_kernel_sees_the_change(stage, change):
    server = stage.on_host(4, 64)
    full_mib = server.resident_mib()
    server.set(change)
    assert eventually(lambda: server.resident_mib() < full_mib - 60)
    server.set("cache-limit=1G", "reuse=on", "idle-trim=off")
    server.use_host(4, 64)
    assert server.resident_mib() >= full_mib


def test_a_change_during_a_capture_spares_it_and_holds_afterwards(stage):
    server = stage.on_cuda()
    server.use_pool(2, 100)
    with server.capturing():
        server.set("cache-limit=32M")
    assert eventually(lambda: server.used_mib() <= 2 + 32)


def test_in_observe_mode_a_change_releases_and_refuses_nothing(stage):
    server = stage.on_cuda(VRAMGOV_MODE="observe")
    server.use_pool(2, 100)
    used_mib = server.used_mib()
    server.set("cache-limit=0", "limit=8M", "reuse=off")
    assert server.gets(20)
    assert server.used_mib() == used_mib + 20


def assert_refused(server, **reasons):
    settings = server.status()["settings"]
    for name, (value, reason) in reasons.items():
        assert reason in server.set(f"{name}={value}", status=1)
    assert server.status()["settings"] == settings


def test_what_had_to_be_on_at_the_start_is_refused(stage):
    server = stage.on_cuda(live=[8])
    no_spill = "spill was off at the start"
    assert_refused(
        server,
        resident_limit=("2M", no_spill),
        idle_spill=("1ms", no_spill),
        keep_alive=("on", "it was off at the start"),
    )
    assert server.used_mib() == 8


def test_what_a_back_end_lacks_is_refused(stage):
    assert_refused(
        stage.on_host(4, 8), limit=("1G", "it limits GPUs"), heartbeat=("1s", "is for GPUs")
    )
    server = stage.on_metal()
    server.metal.buffer(server.device, MIB)
    assert_refused(server, reuse=("off", "only on CUDA"), idle_spill=("1s", "only CUDA"))


def test_a_warning_goes_with_the_setting_that_caused_it(stage):
    server = stage.on_cuda(live=[2], VRAMGOV_IDLE_TRIM="lots")
    [warning] = server.status()["warnings"]
    assert "lots" in warning
    server.set("idle-trim=1h")
    assert server.status()["warnings"] == []


def test_a_bad_limit_that_is_corrected_in_time_ends_nothing(stage):
    server = stage.on_host(4, 8, VRAMGOV_CACHE_LIMIT="1,5G")
    server.set("cache-limit=1.5G")
    server.gpu.use_primary_context()
    assert server.gets(8)


def test_reuse_stays_off_beside_an_rdma_library(stage):
    server = stage.on_cuda(VRAMGOV_REUSE="off")
    server.load(str(program("libibverbs.so.1")))
    server.hold(2)
    server.status()
    sentence = "".join(stage.attempt("set", server.pid, "reuse=on"))
    server.gpu.allocate_and_free(8)
    assert server.used_mib() == 2
    assert "RDMA" in sentence or "ibverbs" in sentence


def test_a_resident_limit_says_where_spill_was_off_at_the_start(stage):
    server = stage.on_cuda(live=[4], CUDASIM_DEVICES=2, VRAMGOV_RESIDENT_LIMIT="1=1G")
    server.status()
    sentence = "".join(stage.attempt("set", server.pid, "resident-limit=2M"))
    assert re.search("spill (is|was) off", sentence)


def test_a_limit_for_a_device_that_is_not_in_use_says_that_the_others_have_none(stage):
    server = stage.on_cuda(live=[4], VRAMGOV_LIMIT="1G")
    assert "Those that are not named have no limit" in server.set("limit=5=1G")
    [warning] = server.status()["warnings"]
    assert warning.startswith("VRAMGOV_LIMIT=5=1GiB has no effect")
    assert "no effect" not in server.set("limit=0=1G")


def test_a_log_file_is_relative_to_the_command_and_is_tried_at_once(stage):
    server = stage.on_cuda(live=[4])
    assert "No such file" in server.set("log-file=/nonexistent/log")
    stage.command("set", server.pid, "log-file=here.log", cwd=stage.scratch)
    assert "VRAMGOV_LOG_FILE is now" in (stage.scratch / "here.log").read_text()
