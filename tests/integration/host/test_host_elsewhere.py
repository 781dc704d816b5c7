"""The host library on another processor, and on a glibc whose dlsym allocates.

TEST_GLIBC names the folder of one more glibc's loader and libraries to try."""

import os
import shutil
from functools import partial

import pytest
from heaps import scenarios_in
from launch import BUILD, DEPS, HOST_LIBRARY, launch

OLD_GLIBC = DEPS / "old-glibc/x86_64-conda-linux-gnu/sysroot/lib64"
SCENARIOS = [("family", name) for name in scenarios_in("family.c")]
SCENARIOS += [("side_doors", "blocks_cross_intact")]


def on_glibc(folder, build, *command):
    loader = f"{folder}/ld-linux-x86-64.so.2"
    folders = f"{build / 'tests/host'}:{folder}"
    launch(loader, *command, preload=build / HOST_LIBRARY.name, driver=folders)


def on_old_glibc(build, *command):
    if not build.exists():
        pytest.skip("needs micromamba and x86-64")
    on_glibc(OLD_GLIBC, build, *command)


def on_aarch64(build, *command):
    if not (shutil.which("qemu-aarch64") and build.exists()):
        pytest.skip("needs gcc-aarch64-linux-gnu, libc6-dev-arm64-cross and qemu-user")
    inside = f"LD_PRELOAD={build / HOST_LIBRARY.name},LD_LIBRARY_PATH={build / 'tests/host'}"
    launch("qemu-aarch64", "-L", "/usr/aarch64-linux-gnu", "-E", inside, *command, preload=None)


PLACES = {"old-glibc": on_old_glibc, "aarch64": on_aarch64}
CHOSEN = [pytest.param(place, marks=pytest.mark.port) for place in PLACES]
if "TEST_GLIBC" in os.environ:
    PLACES["."] = partial(on_glibc, os.environ["TEST_GLIBC"])
    CHOSEN.append(".")


@pytest.mark.parametrize("name, scenario", SCENARIOS)
@pytest.mark.parametrize("place", CHOSEN)
def test_the_same_promises_hold(place, name, scenario):
    build = BUILD / place
    PLACES[place](build, build / "tests/host" / name, scenario, "libplugin.so")
