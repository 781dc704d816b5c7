"""`doctor` by itself, and with a program."""

import os
import re

import pytest
from commands import (
    BYSTANDER,
    COMMAND,
    FOR_MUSL,
    NOBODY,
    STATIC,
    as_root,
    copy,
    executable,
    findings,
    for_another_machine,
    vramgov,
)
from launch import LIBRARY, launch, program

TROUBLED = program("cli/troubled")


def problems(*words, **more):
    return findings(vramgov("doctor", *words, status=1, **more), "problem")


def warnings(*words, **more):
    return findings(vramgov("doctor", *words, **more), "warning")


def test_all_is_well_and_nothing_is_left(tmp_path):
    done = vramgov("doctor", CUDASIM_DEVICES=2, VRAMGOV_STATE_DIR=tmp_path / "state")
    assert (findings(done, "warning"), done.stderr, os.listdir(tmp_path)) == ("", "", [])
    assert re.findall(r"GPU (\d) .* passes the spill probe", done.stdout) == ["0", "1"]


def test_the_command_does_not_link_the_driver():
    assert "libcuda" not in launch("ldd", COMMAND, preload=None).stdout


def test_the_users_settings_have_no_say_in_the_probe(tmp_path):
    flags = "--log=off", f"--log-file={tmp_path}/log", "--mode=observe", "--limit=1M"
    assert "passes the spill probe" in vramgov("doctor", *flags).stdout


def test_a_library_that_is_missing_or_does_not_load(tmp_path):
    command = copy(COMMAND, tmp_path / "vramgov")
    assert "libvramgov.so is neither in" in problems(command=command)
    (tmp_path / LIBRARY.name).write_text("an error page")
    assert re.search("does not load.*file too short", problems(command=command))


def test_settings_that_are_wrong_or_in_vain(tmp_path):
    found = problems("--limit=much", VRAMGOV_CACHE_LIMT="1G", VRAMGOV_MODE="off")
    assert '--limit="much" is not valid' in found
    assert "Did you mean VRAMGOV_CACHE_LIMIT?" in found
    assert "VRAMGOV_MODE is off" in found
    found = warnings("--wire=1G", "--heartbeat=100ms", f"--log-file={tmp_path}/no/log")
    assert len(re.findall("(WIRE|HEARTBEAT)=.* has no effect", found)) == 2
    assert "the log would go to stderr" in found
    assert "Is a directory" in warnings("--log-file", tmp_path)


NO_GPU = {"driver": TROUBLED, "TROUBLE": 100}


@pytest.mark.parametrize(
    ("flags", "machine", "cause"),
    [
        ("--host --limit=1G", {}, "LIMIT=1GiB has no effect on a program that runs on the CPU"),
        ("--host --idle-spill=1m", NO_GPU, "IDLE_SPILL=1m has no effect on a machine with no GPU"),
        ("--cache-limit=1G", NO_GPU, "has no effect on a machine with no GPU, except for MLX"),
        ("--limit=20G", {}, "gives device 0 20GiB, but the card has only 16GiB"),
        ("--limit=1G,3=2G", {}, "names device 3, which this process cannot see"),
        ("--resident-limit=1G --spill-limit=0", {}, "no effect here: VRAMGOV_SPILL_LIMIT is 0"),
    ],
)
def test_a_setting_that_can_have_no_effect_is_not_ok(flags, machine, cause):
    done = vramgov("doctor", *flags.split(), "--", "true", **machine)
    assert cause in findings(done, "warning")
    assert "the settings" not in findings(done, "ok")


def test_settings_that_suit_the_machine_are_ok():
    for flags, machine in ("--host --cache-limit=1G", NO_GPU), ("--limit=GPU-8f08=1G", {}):
        assert "the settings are valid" in findings(
            vramgov("doctor", *flags.split(), **machine), "ok"
        )


def test_a_list_that_would_end_the_program():
    assert "Device 0 would have no limit: write 0=1GiB" in problems("--limit=3=1G")


def test_a_state_folder_that_is_refused_or_off(tmp_path):
    tmp_path.chmod(0o777)
    assert "others can write to it" in problems("--state-dir", tmp_path)
    assert "No such file" in problems(VRAMGOV_STATE_DIR=tmp_path / "a/b")
    assert "STATE_DIR is off" in warnings("--state-dir", "off")


@pytest.mark.parametrize(
    ("card", "reason"),
    [
        ({"CUDASIM_HOST_ATOMICS": 0}, "wrong data after copies"),
        ({"CUDASIM_INTEGRATED": 1}, "shares the host's memory"),
        ({"CUDASIM_HOST_VMM": "none"}, "gives no host memory"),
    ],
)
def test_a_failed_probe_is_a_problem_only_for_spill(card, reason):
    assert re.search(f"GPU 0 .* fails the spill probe, because .*{reason}", warnings(**card))
    assert reason in problems("--idle-spill", "1m", **card)


def test_a_full_card_is_not_a_failed_probe():
    assert "could not be probed" in warnings("--idle-spill", "1m", CUDASIM_MEMORY="2M")


def test_no_gpu_is_no_problem(tmp_path):
    (tmp_path / "libcuda.so.1").touch()
    for more in {"driver": tmp_path}, {"driver": TROUBLED, "TROUBLE": 100}:
        assert "no NVIDIA GPU" in findings(vramgov("doctor", **more), "ok")


def test_a_driver_that_does_not_start():
    assert "cuInit gave error 803" in problems(driver=TROUBLED, TROUBLE=803)
    assert "does not start: a trial crashed" in problems(driver=TROUBLED, TROUBLE="crash-at-start")


def test_a_crash_on_one_card_hides_no_other():
    done = vramgov("doctor", driver=TROUBLED, TROUBLE="crash", status=1)
    assert "probe of GPU 0 crashed" in findings(done, "problem")
    assert "GPU 1 could not be probed: cuDeviceGet gave error 46" in findings(done, "warning")


def test_a_hang_is_cut_short():
    assert "did not end within 300ms" in problems(
        "--timeout=300ms", driver=TROUBLED, TROUBLE="hang"
    )


def test_a_program_is_followed_but_not_started(tmp_path):
    script = executable(tmp_path / "serve", f"#!/usr/bin/env -S sh -e\ntouch {tmp_path}/ran\n")
    assert re.search(f"{script} runs in /.*sh, which", vramgov("doctor", script).stdout)
    assert not (tmp_path / "ran").exists()


def test_programs_that_take_no_preload(tmp_path):
    script = executable(tmp_path / "serve", f"#!{STATIC}\n")
    assert f"{STATIC}, the interpreter of {script}, is statically linked" in problems(script)
    assert "built for musl" in problems(FOR_MUSL)
    assert "built for another architecture" in problems(for_another_machine(tmp_path / "it"))
    assert '"1": it is not in PATH' in problems("--", "1")
    assert '"sh -e"' in problems(executable(tmp_path / "serve", "#!/usr/bin/env sh -e\n"))


def test_the_loader_is_not_taken_for_a_static_program():
    loader = re.search(r"(/\S+/ld-\S+) \(", launch("ldd", BYSTANDER, preload=None).stdout)[1]
    assert f"{loader} takes a preload" in vramgov("doctor", loader, BYSTANDER).stdout


@as_root
@pytest.mark.parametrize(("mode", "word"), [(0o4755, "setuid"), (0o2755, "setgid")])
def test_a_program_that_changes_user(tmp_path, mode, word):
    if os.statvfs(tmp_path).f_flag & os.ST_NOSUID:
        pytest.skip("the temporary folder is mounted nosuid")
    path = copy(BYSTANDER, tmp_path / "it")
    path.chmod(mode)
    assert "takes a preload" in vramgov("doctor", path).stdout
    os.chown(path, NOBODY, NOBODY)
    path.chmod(mode)
    assert f"is {word}" in problems(path)


@pytest.mark.parametrize(
    "line",
    [
        "export LD_PRELOAD=/j.so",
        "cd /; LD_PRELOAD= exec x",
        "unset A LD_PRELOAD",
        "env -u LD_PRELOAD x",
    ],
)
def test_a_wrapper_that_drops_the_preload(tmp_path, line):
    script = executable(tmp_path / "serve", f"#!/bin/sh\nset -e\n{line}\n")
    for words in [script], ["bash", script]:
        assert f"line 3 of {script} replaces LD_PRELOAD" in problems(*words)


def test_a_wrapper_that_keeps_the_preload(tmp_path):
    lines = """#!/bin/sh
        export LD_PRELOAD="$LD_PRELOAD:/j.so"
        LD_PRELOAD=${LD_PRELOAD:+$LD_PRELOAD:}/j.so
        LD_PRELOAD=/opt/libvramgov.so
        # LD_PRELOAD=/j.so
        echo try LD_PRELOAD=/j.so
        OLD_LD_PRELOAD=1
        export LD_PRELOAD"""
    assert "takes a preload" in vramgov("doctor", executable(tmp_path / "serve", lines)).stdout


@pytest.mark.parametrize("words", ["-i", "-u A -u LD_PRELOAD", "A=1 LD_PRELOAD=/j.so"])
def test_an_env_that_drops_the_preload(words):
    assert "env replaces LD_PRELOAD" in problems("env", *words.split(), "true")
