"""NVIDIA's own driver library, with no card: every lookup gives the hook of exactly the function
that the driver gives, or that function if vramgov has no hook for it."""

import functools
import platform
import re
import subprocess
import sys

import pytest
from launch import DEPS, HOST_LIBRARY, LIBRARY, ROOT, launch

pytestmark = pytest.mark.skipif(platform.machine() != "x86_64", reason="the packages are x86-64's")
each_release = pytest.mark.parametrize("release", [575, 595])


def folder_of(release):
    return DEPS / f"libcuda-{release}/prefix/cuda-compat"


def exports(library):
    listing = subprocess.check_output(["nm", "--dynamic", "--defined-only", library], text=True)
    found = re.findall(r"^0*(\w+) T (cu\w+)$", listing, re.M)
    return {symbol: f"{library.name.split('.')[0]}+{offset}" for offset, symbol in found}


@functools.cache
def lookups(release, preload=None, **variables):
    symbols = exports(folder_of(release) / "libcuda.so.1").keys() | exports(LIBRARY).keys()
    names = symbols | {re.sub(r"(_v\d+)?(_ptds|_ptsz)?$", "", each) for each in symbols}
    program = sys.executable, ROOT / "tests/frameworks/programs/libcuda_lookups.py"
    done = launch(*program, *sorted(names), preload=preload, driver=folder_of(release), **variables)
    assert not done.stderr
    return done.stdout.splitlines()


@each_release
@pytest.mark.parametrize(
    "library, setting",
    [(LIBRARY, {}), (HOST_LIBRARY, {"VRAMGOV_LIMIT": "8G", "VRAMGOV_LOG": "error"})],
    ids=["defaults", "host-and-limit"],
)
def test_each_answer_is_the_hook_of_the_drivers_function(release, library, setting):
    real = exports(folder_of(release) / "libcuda.so.1")
    hook_of = {real[symbol]: hook for symbol, hook in exports(library).items() if symbol in real}
    bare = [line.rpartition(" ") for line in lookups(release)]
    expected = [f"{question} {hook_of.get(place, place)}" for question, _, place in bare]
    assert lookups(release, library, **setting) == expected
    # The driver hands out the same functions that it exports, or nothing would have been compared.
    given = {place for question, _, place in bare if "by cuGetProcAddress" in question}
    assert real["cuMemAlloc_v2"] in hook_of and hook_of.keys() <= given


@each_release
def test_when_it_is_off_each_answer_is_the_drivers(release):
    assert lookups(release, LIBRARY, VRAMGOV_MODE="off") == lookups(release)


@each_release
def test_no_variant_of_a_hooked_function_is_missed(release):
    """Variants from before CUDA 3.2 have 32-bit pointers."""
    answers = re.findall(
        r"^(\w+) .* from (\d+): .* (\w+)\+\w+$", "\n".join(lookups(release, LIBRARY)), re.M
    )
    hooked = {name for name, _, library in answers if library == "libvramgov"}
    recent = {library for name, since, library in answers if name in hooked and int(since) >= 3020}
    assert recent == {"libvramgov"}
