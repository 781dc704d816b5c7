"""Every route to a driver function reaches the hook, and every other lookup is left alone."""

import ctypes
import itertools
import re
import shutil
import subprocess
from ctypes import byref

import gpu
import pytest
import unhooked
from launch import BUILD, DEPS, KEEPING_FIRST_FREES, LIBRARY, ROOT, launch, program
from simulator import MIB, calls, driver, eventually, mib

ROUTES = ["linked", "dlsym", "default", "lookup_v1", "lookup_v2", "lookup_of_lookup", "per_thread"]
EXPORTS = (ROOT / "tests/support/exports.txt").read_text().split()
HOOKS = {name for name in EXPORTS if name.startswith("cu")}
HOOKED_NAMES = {re.sub(r"(_v\d)?(_ptsz|_ptds)?$", "", symbol) for symbol in HOOKS}
FUTURE = 99000
BUILDS = ["native", *(pytest.param(each, marks=pytest.mark.port) for each in ("O0", "aarch64"))]


@pytest.fixture(params=BUILDS)
def run(request):
    """Runs a test program, built one of three ways, with or without that build of vramgov."""
    build = BUILD if request.param == "native" else BUILD / request.param
    if request.param == "aarch64" and not (shutil.which("qemu-aarch64") and build.exists()):
        pytest.skip("needs gcc-aarch64-linux-gnu, libc6-dev-arm64-cross and qemu-user")

    def run(name, *arguments, governed=True, driver="sim", **settings):
        command = build / "tests" / name, *arguments
        preload = build / "libvramgov.so" if governed else ""
        search = f"{build / 'tests'}:{build / driver}"
        if request.param != "aarch64":
            return launch(*command, preload=preload, driver=search, **settings).stdout
        inside = "-E", f"LD_PRELOAD={preload}", "-E", f"LD_LIBRARY_PATH={search}"
        qemu = "qemu-aarch64", "-L", "/usr/aarch64-linux-gnu", *inside
        return launch(*qemu, *command, preload=None, driver=None, **settings).stdout

    return run


@pytest.mark.parametrize("route", ROUTES)
def test_each_route_reaches_the_cache(run, route):
    assert run("routes", route, governed=False) == "100 driver allocations\n"
    assert run("routes", route) == "2 driver allocations\n"


@pytest.mark.parametrize("driver", ["sim", "none"])
def test_other_lookups_are_as_without_the_library(run, driver):
    bare = run("loader", governed=False, driver=driver)
    assert "plugin, RTLD_NEXT: libdependency.so, no error" in bare
    assert "plugin, RTLD_DEFAULT: libdependency.so, no error" in bare
    assert run("loader", driver=driver) == bare


def test_a_tripwire_passes_on_every_argument(run, tmp_path):
    settings = {"VRAMGOV_IDLE_SPILL": "1h", "VRAMGOV_LOG_FILE": tmp_path / "log"}
    assert run("cuda/tripwire", driver=f"sim-{FUTURE}", **settings) == "14\n"
    assert "the program calls cuLaunchSomethingNew" in (tmp_path / "log").read_text()


def test_a_moved_or_doubled_library_governs_once(tmp_path):
    copy = shutil.copy(LIBRARY, tmp_path / "renamed.so")
    for route in "linked", "dlsym", "lookup_of_lookup":
        done = launch(program("routes"), route, preload=f"{copy}:{LIBRARY}")
        assert done.stdout == "2 driver allocations\n"
        assert done.stderr.count("governing") == 1
        assert "warn" not in done.stderr


def test_a_second_copy_is_not_taken_for_a_driver(tmp_path):
    copy = shutil.copy(LIBRARY, tmp_path / "copy.so")
    bare, doubled = (
        launch(program("loader"), preload=preload, driver=BUILD / "tests").stdout
        for preload in (None, f"{copy}:{LIBRARY}")
    )
    assert doubled == bare


def test_a_library_that_intercepts_later_is_said_to_be_bypassed():
    done = launch(program("routes"), "linked", preload=f"{LIBRARY}:{program('libinterceptor.so')}")
    assert done.stdout == "2 driver allocations\n"
    assert done.stderr.count("comes after vramgov, and is bypassed") == 1


def dynamic_symbols(which):
    listing = subprocess.check_output(["nm", "--dynamic", which, LIBRARY], text=True)
    return [line.split()[-1] for line in listing.splitlines()]


def test_the_exports_are_exactly_these():
    assert sorted(dynamic_symbols("--defined-only")) == sorted(EXPORTS)


@pytest.mark.not_under("address", "thread", reason="its runtime is linked too")
def test_it_links_only_the_c_library():
    section = subprocess.check_output(["readelf", "--dynamic", LIBRARY], text=True)
    needed = set(re.findall(r"NEEDED.*\[(.*)\]", section))
    assert needed <= {"libc.so.6", "libdl.so.2", "libpthread.so.0"}
    assert not [name for name in dynamic_symbols("--undefined-only") if "PRIVATE" in name]


class Place(ctypes.Structure):
    _fields_ = [(name, ctypes.c_char_p) for name in ("library", "base", "symbol", "address")]


def place_of(function):
    place = Place()
    assert ctypes.CDLL(None).dladdr(ctypes.c_void_p(function), byref(place))
    return place.symbol.decode(), b"vramgov" in place.library.rsplit(b"/", 1)[-1]


def look_up(function, name, version, flags=0):
    found = ctypes.c_void_p()
    assert function(name.encode(), byref(found), version, ctypes.c_uint64(flags), None) == 0
    return found.value and place_of(found.value)


@pytest.mark.governed(**KEEPING_FIRST_FREES, VRAMGOV_IDLE_TRIM="off")
@pytest.mark.on_gpu
def test_looked_up_functions_reach_the_cache_on_any_driver():
    def through(lookup, name, flags=0):
        found = ctypes.c_void_p()
        assert lookup(name, byref(found), 12000, ctypes.c_uint64(flags), None) == 0
        return ctypes.CFUNCTYPE(ctypes.c_int)(found.value)

    gpu.use_primary_context()
    lookups = [driver.cuGetProcAddress, driver.cuGetProcAddress_v2]
    lookups.append(through(driver.cuGetProcAddress_v2, b"cuGetProcAddress"))
    block, cached = ctypes.c_uint64(), 0
    for index, (lookup, flags) in enumerate(itertools.product(lookups, [0, 2])):
        size = 8 << index
        assert through(lookup, b"cuMemAlloc", flags)(byref(block), ctypes.c_size_t(size * MIB)) == 0
        assert through(lookup, b"cuMemFree", flags)(block) == 0
        cached += size
        assert mib("used") == cached


@pytest.mark.governed()
def test_every_request_gets_the_hook_of_the_variant_that_the_driver_chose():
    typedefs = (DEPS / "cuda/include/cudaTypedefs.h").read_text()
    variants = {(name, int(since)) for name, since in re.findall(r"PFN_(cu\w+?)_v(\d+)", typedefs)}
    bare = unhooked.function("cuGetProcAddress_v2")
    newest = gpu.new("cuDriverGetVersion")
    for name, since in variants:
        for request in [
            (name, v, flags) for v in (since - 1, since, newest) for flags in (0, 1, 2)
        ]:
            chosen = look_up(bare, *request)
            expected = chosen and (chosen[0], chosen[0] in HOOKS)
            assert look_up(driver.cuGetProcAddress_v2, *request) == expected, request
            assert look_up(driver.cuGetProcAddress, *request) == expected, request
            if chosen and name in HOOKED_NAMES and request[1] >= 3020:
                assert chosen[0] in HOOKS, "a variant of a hooked function has no hook"


@pytest.mark.parametrize("linkage", ["shared", "static"])
def test_nvidias_runtime_receives_the_hooks(linkage):
    search = f"{BUILD / 'sim'}:{DEPS / 'cuda/lib'}"
    bare, governed = (
        launch(
            program(f"cuda/cudart_{linkage}"), preload=preload, driver=search
        ).stdout.splitlines()
        for preload in (None, LIBRARY)
    )
    assert len(governed) == len(bare) >= 440
    hooked = 0
    for before, after in zip(bare, governed):
        symbol, _ = before.split()[-2:]
        hooked += symbol in HOOKS
        assert after == (
            before.replace("libcuda.so.1", LIBRARY.name) if symbol in HOOKS else before
        )
    assert hooked >= 70


@pytest.mark.governed(**KEEPING_FIRST_FREES, driver=BUILD / "sim-11000")
def test_an_old_driver_is_governed_and_lacks_what_it_lacks():
    assert not hasattr(driver, "cuMemAllocAsync")
    assert not hasattr(driver, "cuGetProcAddress")
    gpu.use_primary_context()
    gpu.allocate_and_free(8)
    assert mib("used") == 8
    export = ctypes.CDLL(str(program("cuda/libcaller.so"))).call_mem_alloc_async
    assert export() == gpu.NOT_SUPPORTED


@pytest.mark.governed(driver=None)
def test_an_export_without_a_driver_gives_an_error():
    assert (
        ctypes.CDLL(str(program("cuda/libcaller.so"))).call_mem_alloc_async() == gpu.NOT_INITIALIZED
    )


future_driver = pytest.mark.governed(
    driver=BUILD / f"sim-{FUTURE}", VRAMGOV_IDLE_TRIM="20ms", **KEEPING_FIRST_FREES
)


@future_driver
def test_a_future_driver_is_governed_where_its_functions_are_known(capfd):
    assert look_up(driver.cuGetProcAddress_v2, "cuMemAlloc", FUTURE) == ("cuMemAlloc_v2", True)
    assert look_up(driver.cuGetProcAddress_v2, "cuLaunchKernel", FUTURE) == (
        "cuLaunchKernel_v2",
        False,
    )
    gpu.use_primary_context()
    gpu.allocate_and_free(8)
    assert calls("cuCtxRecordEvent") > 0
    assert eventually(lambda: mib("used") == 0)
    assert capfd.readouterr().err.count("coverage is incomplete") == 1


@future_driver
@pytest.mark.parametrize("route", ["lookup", "dlsym"])
def test_an_unknown_free_ends_reuse(route, capfd):
    gpu.use_primary_context()
    if route == "lookup":
        assert look_up(driver.cuGetProcAddress_v2, "cuMemFree", FUTURE) == ("cuMemFree_v3", False)
    else:
        gpu.call("cuMemFree_v3", gpu.allocate(8 * MIB))
    gpu.allocate_and_free(8)
    assert (mib("used"), calls("cuCtxRecordEvent")) == (0, 0)
    assert "newer cuMemFree than vramgov knows" in capfd.readouterr().err


@future_driver
def test_an_unknown_way_to_capture_is_never_disturbed(capfd):
    gpu.use_primary_context()
    stream = gpu.stream()
    gpu.allocate_and_free(8)
    gpu.call("cuStreamBeginCapture_v3", stream, gpu.CAPTURE_RELAXED)
    gpu.allocate_and_free(8)
    assert gpu.get("cuStreamEndCapture", stream)
    assert "no cache will be trimmed" in capfd.readouterr().err
