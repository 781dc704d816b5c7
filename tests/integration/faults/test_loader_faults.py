"""Lookups and loading: wherever vramgov is installed, and whatever driver and glibc it meets."""

import ctypes
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from hosts import BUILT, outcome, with_and_without
from launch import BUILD, DEPS, KEEPING_FIRST_FREES, LIBRARY, launch

OLD_DRIVER = BUILD / "sim-11000"
OLD_BUILD = BUILD / "old-glibc"
OLD_GLIBC = DEPS / "old-glibc/x86_64-conda-linux-gnu/sysroot/lib64"

needs_old_glibc = pytest.mark.skipif(not OLD_BUILD.exists(), reason="needs micromamba, on x86-64")


@pytest.fixture(params=["bare", "moved"])
def moved(request, tmp_path):
    return shutil.copy(LIBRARY, tmp_path / "renamed.so") if request.param == "moved" else None


def test_a_stub_library_reaches_its_back_end_once(moved):
    assert outcome("call_stub_library", preload=moved, driver=f"{BUILD / 'sim'}:{BUILT}") == [1, 1]


def test_a_stub_driver_reaches_its_back_end_once(moved, tmp_path):
    (tmp_path / "libcuda.so.1").symlink_to(BUILT / "libcuda.so.1")
    (tmp_path / "libbackend.so").symlink_to(BUILD / "sim/libcuda.so.1")
    result = outcome(
        "allocate_by_handle",
        preload=moved,
        driver=tmp_path,
        VRAMGOV_IDLE_TRIM="off",
        **KEEPING_FIRST_FREES,
    )
    assert result == [1, 1, 8 if moved else 0]


@with_and_without
def test_dlerror_reports_only_the_programs_own_failures(preload):
    launch(BUILT / "errors", preload=preload, driver=OLD_DRIVER)


@pytest.mark.parametrize(
    "command",
    [
        ["sh", "-c", "echo out; echo err >&2; exit 3"],
        [sys.executable, "-c", "import ctypes; print(ctypes.CDLL(None).cuInit(0)); exit(3)"],
    ],
    ids=["sh", "python"],
)
def test_programs_start_beside_an_old_driver_with_immediate_binding(command):
    bare, governed = (
        launch(*command, status=3, preload=preload, driver=OLD_DRIVER, LD_BIND_NOW=1)
        for preload in ("libcuda.so.1", f"{LIBRARY}:libcuda.so.1")
    )
    assert (governed.stdout, governed.stderr) == (bare.stdout, bare.stderr)


@pytest.mark.parametrize(
    ("build", "highest"),
    [(BUILD, (2, 34)), pytest.param(OLD_BUILD, (2, 17), marks=[pytest.mark.port, needs_old_glibc])],
    ids=["native", "old"],
)
def test_the_highest_symbol_version_is_as_stated(build, highest):
    needs = subprocess.check_output(["readelf", "-V", build / LIBRARY.name], text=True)
    assert "GLIBC_PRIVATE" not in needs
    versions = re.findall(r"GLIBC_(\d+)\.(\d+)", needs)
    assert max((int(major), int(minor)) for major, minor in versions) <= highest


@pytest.mark.port
@needs_old_glibc
@pytest.mark.parametrize("glibc", ["2.28", "native"])
def test_one_binary_runs_on_both_sides_of_the_merge_of_libdl_into_libc(glibc):
    loader, folders = [], [OLD_BUILD / "tests", OLD_BUILD / "sim"]
    if glibc == "2.28":
        loader, folders = [OLD_GLIBC / "ld-2.28.so"], [*folders, OLD_GLIBC]

    def run(name, *arguments, preload=OLD_BUILD / LIBRARY.name):
        command = *loader, OLD_BUILD / "tests" / name, *arguments
        return launch(*command, preload=preload, driver=":".join(map(str, folders))).stdout

    assert run("loader") == run("loader", preload=None)
    for route in "linked", "lookup_of_lookup":
        assert run("routes", route, preload=None) == "100 driver allocations\n"
        assert run("routes", route) == "2 driver allocations\n"


def may_call_close_range():
    is_filtered = "Seccomp:\t0" not in Path("/proc/self/status").read_text()
    in_container = Path("/.dockerenv").exists() or Path("/run/.containerenv").exists()
    close_range = 436, 1 << 30, 1 << 30, 0
    return (in_container or not is_filtered) and ctypes.CDLL(None).syscall(*close_range) == 0


@pytest.mark.port
@needs_old_glibc
@pytest.mark.skipif(not may_call_close_range(), reason="needs Linux 5.9, and no seccomp filter")
def test_on_an_old_glibc_too_reports_are_written_with_descriptors_of_their_own():
    folders = OLD_BUILD / "tests", OLD_BUILD / "sim", OLD_GLIBC
    done = launch(
        *(OLD_GLIBC / "ld-2.28.so", OLD_BUILD / "tests/routes", "linked"),
        preload=f"{OLD_BUILD / LIBRARY.name}:{BUILT / 'libtable_spy.so'}",
        driver=":".join(map(str, folders)),
        VRAMGOV_LOG="off",
    )
    assert "shared table" not in done.stderr
    if not done.stderr:
        pytest.skip("the machine is so loaded that the program ended before its first report")
