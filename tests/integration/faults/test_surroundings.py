"""Both libraries, with every feature on, where the process's surroundings are against them."""

import json
import os
import re
import shutil
import subprocess

import pytest
from gpu import OUT_OF_MEMORY
from hosts import BUILT, SUPPORT, scenarios
from launch import HOST_LIBRARY, LIBRARY, environment

EVERY_FEATURE = {
    "VRAMGOV_LIMIT": "64M",
    "VRAMGOV_RESIDENT_LIMIT": "16M",
    "VRAMGOV_SPILL_LIMIT": "32M",
    "VRAMGOV_KEEP_FREE": "1M",
    "VRAMGOV_KEEP_ALIVE": "on",
    "VRAMGOV_IDLE_TRIM": "20ms",
    "VRAMGOV_LOG": "trace",
}
PRIVATE_MOUNTS = "unshare", "--user", "--map-root-user", "--mount"


class Server:
    def __init__(self, library, scratch):
        self.library, self.log = library, scratch / "log"
        self.variables = {"preload": library, "VRAMGOV_STATE_DIR": scratch / "state"}
        self.kinds = ["CUDA", "host"] if library == HOST_LIBRARY else ["CUDA"]

    def run(self, *scenario, wrapper=(), stderr=subprocess.PIPE, **variables):
        done = subprocess.run(
            [str(word) for word in (*wrapper, *scenarios("server"), *scenario)],
            env=environment(**SUPPORT | EVERY_FEATURE | self.variables | variables),
            stdout=subprocess.PIPE,
            stderr=stderr,
            text=True,
            timeout=60,
        )
        self.stderr = done.stderr
        assert done.returncode == 0, done.stderr
        return json.loads(done.stdout)

    def assert_serves(self, scenario="serve", **more):
        """With one entry in the state folder."""
        assert self.run(scenario, **more) == [[0, "host"][: len(self.kinds)]]

    def assert_starts_once_in(self, log):
        assert sorted(re.findall(r"info: governing (\w+)", log)) == self.kinds


@pytest.fixture(params=[LIBRARY, HOST_LIBRARY], ids=["gpu", "host"])
def server(request, tmp_path):
    return Server(request.param, tmp_path)


def redirected(how):
    return "sh", "-c", f'exec "$@" {how}', "-"


@pytest.mark.parametrize("how", ["2>&-", "0<&- 2>&-", "2>/dev/full", "2</dev/null"])
def test_a_closed_or_unwritable_stderr_stops_nothing(server, how):
    server.assert_serves(wrapper=redirected(how))


@pytest.mark.parametrize("state", ["broken", "full"])
def test_a_broken_or_full_pipe_stops_nothing(server, state):
    reader, writer = os.pipe()
    with open(reader) as reading, open(writer, "wb", buffering=0) as writing:
        if state == "broken":
            reading.close()
        else:
            writing.write(bytes(65536))
        server.assert_serves(stderr=writing)


def test_a_full_pipe_is_not_waited_for_at_each_line_and_the_loss_is_told(server):
    assert re.search(
        r"\d+ lines were dropped while stderr was full", server.run("log_past_a_full_pipe")
    )


@pytest.mark.parametrize(
    ("redirection", "how"),
    [("2>&-", "opens as C does"), ("2>&-", "opens as Python does"), ("", "closes stderr")],
)
def test_a_file_that_gets_stderrs_number_gets_no_line(server, tmp_path, redirection, how):
    file = tmp_path / "model"
    assert server.run("serve_with_a_file", file, how, wrapper=redirected(redirection)) == 2
    assert file.read_text() == "mine"


def test_the_log_follows_a_stderr_that_is_redirected_or_kept_from_children(server):
    server.run("serve_with_a_new_stderr", server.log)
    server.assert_starts_once_in(server.log.read_text())
    server.run("serve_with_a_private_stderr")
    server.assert_starts_once_in(server.stderr)


def test_the_log_file_never_gets_stderrs_number(server):
    more = {"wrapper": redirected("2>&-"), "VRAMGOV_LOG_FILE": server.log}
    assert server.run("write_to_closed_stderr", **more) == 0
    assert {line[:8] for line in server.log.read_text().splitlines()} == {"vramgov["}


def test_a_full_log_file_gives_way_to_stderr(server):
    server.assert_serves(VRAMGOV_LOG_FILE="/dev/full")
    assert server.stderr.count("cannot write VRAMGOV_LOG_FILE /dev/full: No space") == 1
    server.assert_starts_once_in(server.stderr)


@pytest.mark.skipif(
    subprocess.run([*PRIVATE_MOUNTS, "true"], capture_output=True).returncode != 0,
    reason="namespaces are not allowed here",
)
def test_a_read_only_file_system_costs_only_two_lines_and_the_status(server, tmp_path):
    wrapper = *PRIVATE_MOUNTS, "sh", "-c", 'mount -t tmpfs -o ro none "$0" && exec "$@"', tmp_path
    assert server.run("serve", 0, wrapper=wrapper, VRAMGOV_LOG_FILE=server.log) == []
    assert server.stderr.count("Read-only file system") == 2
    server.assert_starts_once_in(server.stderr)


def test_without_threads_the_limits_hold_and_one_warning_says_what_is_lost(server):
    assert server.run("serve_without_threads") == []
    assert server.stderr.count("cannot start a thread") == 1


def test_without_threads_a_refusal_does_not_wait_for_the_worker(server):
    assert server.run("be_refused_without_threads") == [OUT_OF_MEMORY] * 100


def test_once_the_worker_runs_no_other_thread_is_needed(server):
    server.assert_serves("serve_once_threads_have_run_out")


def test_the_worker_starts_once_there_are_threads_again(server):
    server.assert_serves("serve_once_threads_are_back")
    assert server.run(
        "only_allocate_once_threads_are_back", VRAMGOV_RESIDENT_LIMIT="off", VRAMGOV_KEEP_FREE="off"
    )


@pytest.mark.parametrize("order", ["{vramgov}:{other}", "{other}:{vramgov}"])
def test_every_feature_works_beside_a_second_copy(server, tmp_path, order):
    other = shutil.copy(LIBRARY, tmp_path / "copy.so")
    preload = order.format(vramgov=server.library, other=other)
    entries = server.run("serve", preload=preload, VRAMGOV_LOG_FILE=server.log)
    if server.library == LIBRARY:
        assert entries == [[0]]
    elif preload.startswith(str(other)):  # The first copy takes the GPU. Each has its own report.
        assert entries in ([[0], ["host"]], [["host"], [0]])
    else:
        assert entries == [[0, "host"]]
    server.assert_starts_once_in(server.log.read_text())


def test_every_feature_works_before_another_dlsym_hook(server):
    server.assert_serves(preload=f"{server.library}:{BUILT}/libdlsym_hook.so")
    assert "replaces dlsym" not in server.stderr


def test_every_feature_works_after_another_dlsym_hook_for_a_linked_program(server):
    server.assert_serves("serve_as_if_linked", preload=f"{BUILT}/libdlsym_hook.so:{server.library}")
    assert server.stderr.count("replaces dlsym") == 1
