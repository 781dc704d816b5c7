"""Every function of NVIDIA's that may take memory is hooked, or has a stated reason not to be."""

import re

import pytest
from launch import DEPS, ROOT

HEADERS = {
    "oldest": DEPS / "cuda/include/cuda.h",
    "newest": DEPS / "cuda-newest/packages/nvidia/cu13/include/cuda.h",
}
TELLING_WORDS = (
    "Alloc|Create|Import|Open|Register|Map|Reserve|Retain|Load|Instantiate|Upload|Pool|AddNode"
)
DOCUMENTED_FUNCTION = re.compile(
    r"/\*\*((?:(?!\*/).)*)\*/\s*(?:\w+\s+)?CUresult\s+CUDAAPI\s+(cu\w+)\s*\(", re.S
)


def names_in(path):
    lines = [line for line in (ROOT / path).read_text().splitlines() if not line.startswith("#")]
    return {base_name(word) for word in " ".join(lines).split()}


def base_name(symbol):
    return re.sub(r"(_v\d+)?(_ptsz|_ptds)?$", "", symbol)


def may_allocate(header):
    """By its name, or by the errors and words of its documentation."""
    return {
        base_name(symbol)
        for text, symbol in DOCUMENTED_FUNCTION.findall(header)
        if re.search(TELLING_WORDS, symbol)
        or re.search(r"CUDA_ERROR_OUT_OF_MEMORY|\\brief (Allocate|Create)s", text)
    }


HOOKED = names_in("tests/support/exports.txt")
EXPLAINED = names_in("shim/backends/cuda/unhooked.txt")


@pytest.mark.parametrize("release", HEADERS)
def test_every_allocating_function_is_classified(release):
    found = may_allocate(HEADERS[release].read_text(errors="replace"))
    assert {"cuMemAlloc", "cuMemCreate", "cuArray3DCreate", "cuMemAllocFromPoolAsync"} <= found
    assert " ".join(sorted(found - HOOKED - EXPLAINED)) == ""


def test_the_table_has_no_stale_entry():
    found = may_allocate(HEADERS["newest"].read_text(errors="replace"))
    assert sorted(EXPLAINED - (found - HOOKED)) == []


@pytest.mark.parametrize(
    "addition",
    [
        "/** \\brief New */\nCUresult CUDAAPI cuMemAllocSomehow_v2(void);",
        "/** \\return ::CUDA_ERROR_OUT_OF_MEMORY */\nCUresult CUDAAPI cuMemObtain(void);",
    ],
)
def test_a_new_function_would_be_caught(addition):
    assert may_allocate(addition) - HOOKED - EXPLAINED
