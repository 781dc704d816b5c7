"""Exit, death, exec, a stop, forks and PID namespaces."""

import os
import signal
import subprocess

import pytest
from launch import HOST_LIBRARY, program
from puppets import amounts, kill_leaving_a_zombie, needs_unshare
from simulator import eventually

OWN_PIDS = "--user", "--map-root-user", "--pid", "--fork"


def test_a_clean_exit_leaves_nothing(stage):
    for server in stage.on_cuda(live=[2]), stage.on_host(4, 8):
        server.status()
        server.finish()
    assert stage.files() == []


def test_a_killed_process_is_gone_at_once_though_it_is_a_zombie_and_its_child_lives(stage):
    server = stage.on_cuda(live=[2])
    server.status()
    child = server.fork_and_stay()
    kill_leaving_a_zombie(server.process)
    assert server.kernel_status()["State"][0] == "Z" and stage.files()
    assert (stage.status(), stage.files()) == ([], [])
    os.kill(child, 0)


def test_the_next_process_sweeps_up_with_no_command(stage):
    first = stage.on_cuda(live=[2])
    identity = first.status()["id"]
    first.process.kill()
    first.process.wait()
    stage.on_cuda(live=[2])
    assert eventually(lambda: not any(name.startswith(identity) for name in stage.files()))


def test_exec_ends_the_entry(stage):
    server = stage.on_cuda(live=[2])
    server.status()
    server.os.execvp.begin("sleep", ["sleep", "600"])
    assert eventually(lambda: server.kernel_status()["Name"] == "sleep" and not stage.status())
    assert stage.files() == []


def test_a_stopped_process_blocks_nobody_and_drops_orders_that_were_given_up(stage):
    server, other = stage.on_cuda(live=[2], cached=[4]), stage.on_cuda(cached=[6])
    identity = server.status()["id"]
    server.pause()
    [status] = [each for each in stage.status() if each["pid"] == server.pid]
    assert (status["responding"], amounts(status)) == (False, (2, 4, 0))
    assert "not responding" in stage.command("trim", server.pid, "--timeout=50ms", status=1).stderr
    stage.post(identity, b"1 aaaaaaaaaaaaaaaa 0 trim\n")  # as if it had stopped a moment later
    assert stage.command("trim", other.pid).stdout.endswith("released 6MiB\n")
    server.process.send_signal(signal.SIGCONT)
    assert (amounts(server.status()), server.used_mib()) == ((2, 4, 0), 6)


@pytest.mark.parametrize("parent_uses", ["host", "cuda"])
def test_a_forked_host_worker_has_an_entry_of_its_own(stage, parent_uses):
    server = (
        stage.on_host(4, 8)
        if parent_uses == "host"
        else stage.on_cuda(live=[2], preload=HOST_LIBRARY)
    )
    before = server.status()
    child = server.fork_and_stay(16, 32)
    assert eventually(lambda: stage.pids() == {server.pid, child})
    [entry] = [each for each in stage.status() if each["pid"] == child]
    assert [device["device"] for device in entry["devices"]] == ["host"]
    assert "released 3" in stage.command("trim", child).stdout
    os.kill(child, signal.SIGKILL)
    assert eventually(lambda: stage.pids() == {server.pid})
    assert (server.status()["id"], amounts(server.status())) == (before["id"], amounts(before))


def test_a_thousand_forks_neither_remove_nor_keep_the_parents_files(stage):
    parent = stage.spawn([program("state/forker")], {}, stdout=subprocess.PIPE)
    os.set_blocking(parent.stdout.fileno(), False)
    assert eventually(stage.status)
    seen = set()
    while not parent.stdout.read() and parent.poll() is None:
        seen.add(tuple(each["id"] for each in stage.status()))
    seen.add(tuple(each["id"] for each in stage.status()))
    assert parent.poll() is None
    assert [len(identities) for identities in seen] == [1]
    kill_leaving_a_zombie(parent)
    assert eventually(lambda: not stage.status())


def test_a_host_program_whose_main_thread_ends_alone_still_exits(stage):
    variables = {"preload": HOST_LIBRARY, "VRAMGOV_IDLE_TRIM": "off"}
    process = stage.spawn([program("state/headless")], variables, stdin=subprocess.PIPE)
    assert eventually(lambda: stage.pids() == {process.pid})
    process.stdin.close()
    assert eventually(lambda: process.poll() == 0)
    assert stage.files() == []


@needs_unshare(*OWN_PIDS)
def test_processes_in_other_pid_namespaces_are_seen_commanded_and_outlived(stage):
    first, second = (stage.on_cuda("unshare", *OWN_PIDS, cached=[size]) for size in (4, 6))
    entries = first.status(), second.status()
    assert [(each["own_pid"], amounts(each)) for each in entries] == [
        (1, (0, 4, 0)),
        (1, (0, 6, 0)),
    ]
    inside = {"wrapper": ("unshare", *OWN_PIDS)}
    assert [each["pid"] for each in stage.status(**inside)] == [1, 1]
    assert "ambiguous" in stage.command("trim", 1, status=1, **inside).stderr

    stage.command("trim", entries[0]["pid"])
    assert (first.used_mib(), second.used_mib()) == (0, 6)
    stage.command("trim", entries[1]["id"], **inside)
    assert second.used_mib() == 0

    assert os.getpgid(entries[0]["pid"]) == first.pid
    os.kill(entries[0]["pid"], signal.SIGKILL)
    first.process.wait()
    assert [each["name"] for each in stage.status(**inside)] == [second.name]
