"""PyTorch's low watermark, on a stand-in for its start-up.
tests/release/macos checks the real wheel."""

import ctypes

import metal
import pytest
from metal_marks import governed, needs_standins
from simulator import MIB

pytestmark = needs_standins

DEFAULT = 1.4
CEILING = {"VRAMGOV_CACHE_LIMIT": "2G"}


def load():
    metal.process()
    pytorch = ctypes.CDLL(str(metal.BUILT / "libpytorch_mps.so"))
    pytorch.low_watermark_ratio.restype = ctypes.c_double
    return pytorch


def case(ratio, words, **variables):
    return pytest.param(ratio, words, marks=governed(**variables), id=str(variables))


@pytest.mark.parametrize(
    ("ratio", "words"),
    [
        case(0.25, "once it holds 24GiB in all", VRAMGOV_CACHE_LIMIT="24G"),
        case(1e-6, "once it holds 0B in all", VRAMGOV_CACHE_LIMIT=0),
        case(DEFAULT, None),
        case(DEFAULT, None, VRAMGOV_CACHE_LIMIT="off"),
        case(0.7, "is already set", PYTORCH_MPS_LOW_WATERMARK_RATIO=0.7, **CEILING),
        case(DEFAULT, "is already set", PYTORCH_MPS_HIGH_WATERMARK_RATIO=0, **CEILING),
        case(DEFAULT, "not below the working set", VRAMGOV_CACHE_LIMIT="100G"),
        case(DEFAULT, "VRAMGOV_MODE is observe", VRAMGOV_MODE="observe", **CEILING),
        case(DEFAULT, None, VRAMGOV_MODE="off", **CEILING),
        case(DEFAULT, None, VRAMGOV_ADAPTERS="off", **CEILING),
    ],
)
def test_the_low_watermark_follows_an_explicit_ceiling_unless_the_user_has_set_one(
    ratio, words, capfd
):
    start = load().low_watermark_ratio
    assert start() == start() == ratio
    warnings = [line for line in capfd.readouterr().err.splitlines() if "warn: " in line]
    assert [words in line for line in warnings] == ([True] if words else [])


@governed(VRAMGOV_LIMIT="4G", **CEILING)
def test_under_a_limit_its_copies_are_counted_but_never_refused(capfd):
    pytorch, pages = load(), metal.host_memory(16 * MIB)
    assert pytorch.low_watermark_ratio() == 0.5
    assert "at VRAMGOV_LIMIT, PyTorch acts as if" in capfd.readouterr().err
    device = metal.default_device()
    assert metal.heap(device, 4090 * MIB)
    assert not metal.view(device, pages, 16 * MIB)
    view = metal.call(pytorch.wrap_for_copy, device, pages, 16 * MIB)
    assert view
    assert not metal.buffer(device, MIB)
    metal.release(view)
    assert metal.buffer(device, 6 * MIB)


@governed()
def test_other_programs_keep_their_environment():
    metal.default_device()
    assert not metal.c("getenv", b"PYTORCH_MPS_LOW_WATERMARK_RATIO")
