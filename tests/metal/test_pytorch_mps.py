"""PyTorch's low watermark, on a stand-in for its start-up. tests/macos checks the real wheel."""

import ctypes

import metal
import pytest
from metal_marks import governed, needs_standins

pytestmark = needs_standins

DEFAULT = 1.4


def case(ratio, words, **variables):
    return pytest.param(ratio, words, marks=governed(**variables), id=str(variables))


@pytest.mark.parametrize(
    ("ratio", "words"),
    [
        case(0.25, "once it holds 24GiB in all", VRAMGOV_CACHE_LIMIT="24G"),
        case(0.5, "no exact ceiling and no idle trim", VRAMGOV_LIMIT="4G"),
        case(1e-6, "once it holds 0B in all", VRAMGOV_CACHE_LIMIT=0),
        case(0.7, "is left to rule", PYTORCH_MPS_LOW_WATERMARK_RATIO=0.7),
        case(DEFAULT, "is left to rule", PYTORCH_MPS_HIGH_WATERMARK_RATIO=0),
        case(DEFAULT, "not below the working set", VRAMGOV_CACHE_LIMIT="100G"),
        case(DEFAULT, None, VRAMGOV_ADAPTERS="off"),
    ],
)
def test_the_low_watermark_follows_the_ceiling_unless_the_user_has_set_one(ratio, words, capfd):
    metal.process()
    start = ctypes.CDLL(str(metal.BUILT / "libpytorch_mps.so")).low_watermark_ratio
    start.restype = ctypes.c_double
    assert start() == start() == ratio
    warnings = [line for line in capfd.readouterr().err.splitlines() if "warn: " in line]
    assert [words in line for line in warnings] == ([True] if words else [])


@governed()
def test_other_programs_keep_their_environment():
    metal.default_device()
    assert not metal.c("getenv", b"PYTORCH_MPS_LOW_WATERMARK_RATIO")
