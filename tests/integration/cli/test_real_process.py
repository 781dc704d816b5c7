"""The command's views and orders, with a governed process on the simulator."""

import os
import re
import subprocess
import sys

import pytest
from launch import BUILD, LIBRARY, ROOT
from state_folder import GIB, HOSTILE, MIB

SERVER = """
import os, sys, gpu
gpu.use_primary_context()
gpu.call("cuMemsetD8_v2", gpu.allocate(16 << 20), 1, 4)
if "VRAMGOV_LIMIT" in os.environ:
    gpu.attempt("cuMemAlloc_v2", gpu.out(), 2 << 30)
gpu.allocate_and_free(4), gpu.allocate_and_free(4)
print("ready", flush=True)
sys.stdin.read()
"""


def start_server(folder, **settings):
    variables = {"preload": LIBRARY, "PYTHONPATH": ROOT / "tests/support"}
    variables |= {"VRAMGOV_NAME": "server", "VRAMGOV_IDLE_TRIM": "off"}
    server = folder.spawn([sys.executable, "-c", SERVER], variables | settings)
    assert server.stdout.readline() == "ready\n"
    return server


def test_every_view_shows_its_figures(folder):
    server = start_server(folder, VRAMGOV_LIMIT="1G", CUDASIM_CONTEXT_COST="300M")
    [process] = folder.status(server.pid)
    [gpu] = process["devices"]
    assert (process["name"], gpu["limit_bytes"]) == ("server", GIB)
    assert (gpu["unattributed_bytes"], gpu["last_refusal"]["bytes"]) == (300 * MIB, 2 * GIB)
    assert process["live_bytes"] == 16 * MIB
    assert re.search(rf"{server.pid} +server +0 +16M ", folder.run("status").stdout)
    assert re.search(rf"vramgov_live_bytes{{.*}} {16 * MIB}\n", folder.run("metrics").stdout)


def test_trim_says_what_it_released(folder):
    server = start_server(folder)
    assert folder.status()[0]["cached_bytes"] == 4 * MIB
    assert folder.run("trim", "server").stdout == f"server ({server.pid}): released 4MiB\n"
    assert folder.status()[0]["cached_bytes"] == 0


def test_sleep_and_wake_end_before_the_command_does(folder):
    start_server(folder, VRAMGOV_IDLE_SPILL="1h")
    for verb, expected in ("sleep", (True, 16 * MIB)), ("wake", (False, 0)):
        folder.run(verb, "server")
        [process] = folder.status()
        assert (process["asleep"], process["spilled_bytes"]) == expected


def test_a_new_name_is_a_target_at_once(folder):
    start_server(folder)
    name = os.fsdecode(HOSTILE)
    folder.run("set", "server", "name", name)
    assert "is now 1GiB" in folder.run("set", name, "cache-limit=1G").stdout


def test_a_read_only_mount_can_be_read_but_not_commanded(folder):
    start_server(folder)
    mount = f'mount --bind -o ro {folder.path} {folder.path} && exec "$@"'
    inside = ["unshare", "-Urm", "sh", "-c", mount, "sh"]
    if subprocess.run([*inside, "true"], capture_output=True, check=False).returncode != 0:
        pytest.skip("needs mount namespaces")
    status = folder.spawn([*inside, BUILD / "vramgov", "status", "--json"])
    assert '"responding": null' in status.communicate(timeout=30)[0]
    trim = folder.spawn([*inside, BUILD / "vramgov", "trim", "server"])
    assert "Read-only file system" in trim.communicate(timeout=30)[1] and trim.returncode == 1
