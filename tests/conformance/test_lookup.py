"""cuGetProcAddress, and what a process can do before cuInit and after a fork."""

import gpu
import pytest
from forking import in_a_fork
from gpu import attempt, call, look_up, new, out

pytestmark = pytest.mark.forked()

NO_SUCH_NAME, TOO_NEW = 1, 2


def address(name, version, flags=0):
    result, function, status = look_up(name, version, flags)
    assert (result, status) == (0, 0)
    assert function
    return function


def test_a_lookup_gives_the_newest_variant_up_to_the_version(observe):
    is_export = address(b"cuMemAlloc", 12000) == gpu.address_of("cuMemAlloc_v2")
    observe("a lookup gives the exported function", is_export)
    assert address(b"cuMemAlloc", 3020) == address(b"cuMemAlloc", new("cuDriverGetVersion"))
    assert address(b"cuGetProcAddress", 11030) == address(b"cuGetProcAddress", 11080)
    assert address(b"cuGetProcAddress", 11080) != address(b"cuGetProcAddress", 12000)
    assert address(b"cuStreamBeginCapture", 10000) != address(b"cuStreamBeginCapture", 10010)


def test_only_flag_two_gives_the_per_thread_variant():
    default, legacy, per_thread = (address(b"cuMemAllocAsync", 12000, flags) for flags in range(3))
    assert default == legacy != per_thread
    assert address(b"cuMemAlloc", 12000, flags=2) == address(b"cuMemAlloc", 12000)


def test_a_lookup_that_finds_nothing_succeeds(observe):
    observe("an empty name at version 0", look_up(b"", 0))
    assert look_up(b"cuNoSuchFunction", 12000) == (0, None, NO_SUCH_NAME)
    assert look_up(b"cuMemAllocAsync", 11010) == (0, None, TOO_NEW)
    call("cuGetProcAddress_v2", b"cuNoSuchFunction", out(), 12000, 0, None)


def test_a_version_beyond_the_drivers_is_an_error():
    assert look_up(b"cuMemAlloc", 99000)[0] == gpu.INVALID_VALUE


def test_only_a_child_forked_before_initialisation_has_a_driver(observe):
    assert attempt("cuMemAlloc_v2", out(), 1) == gpu.NOT_INITIALIZED
    assert in_a_fork(lambda: gpu.use_primary_context() and gpu.allocate(1))
    gpu.use_primary_context()
    result = in_a_fork(lambda: attempt("cuMemAlloc_v2", out(), 1))
    observe("an allocation in the later child", result)
    assert result != 0
