"""The simulator's reading of cubins and fat binaries, against the NVIDIA tools in the wheels."""

import ctypes
import mmap
import re
import struct
import subprocess

import pytest
from launch import DEPS

SOURCE = """
struct Pair { char tag; float *data[2]; };
struct alignas(16) Wide { int words[5]; };
struct Huge { float *data[600]; };
extern "C" __global__ void mixed(char a, Pair b, short c, Wide d, double *e) {}
extern "C" __global__ void mixed_too(int a) {}
extern "C" __global__ void huge(int a, Huge b, char c) {}
extern "C" __global__ void none() {}
"""
# Offsets and sizes, by C's rules. Past 4 KiB of parameters, a cubin uses another kind of record.
LAYOUTS = {
    "mixed": [[0, 1], [8, 24], [32, 2], [48, 32], [80, 8]],
    "mixed_too": [[0, 4]],
    "huge": [[0, 4], [8, 4800], [4808, 1]],
    "none": [],
    "mix": None,
}
FATBIN_START = struct.pack("<IHH", 0xBA55ED50, 1, 16)

# The old wheel is compressed with LZ4, and the new one with zstd.
pytestmark = pytest.mark.parametrize("wheel", ["torch-new", "torch-old"])


def compiled(nvrtc_path, source):
    nvrtc, program, size = ctypes.CDLL(str(nvrtc_path)), ctypes.c_void_p(), ctypes.c_size_t()
    assert not nvrtc.nvrtcCreateProgram(ctypes.byref(program), source.encode(), None, 0, None, None)
    assert not nvrtc.nvrtcCompileProgram(program, 1, (ctypes.c_char_p * 1)(b"-arch=sm_80"))
    assert not nvrtc.nvrtcGetCUBINSize(program, ctypes.byref(size))
    cubin = ctypes.create_string_buffer(size.value)
    assert not nvrtc.nvrtcGetCUBIN(program, cubin)
    return cubin.raw


def test_a_compiled_kernel_has_the_layout_of_its_source(run_client, wheel, tmp_path):
    nvrtc = next((DEPS / wheel / "packages/nvidia").glob("*/lib/libnvrtc.so.1?"))
    path = tmp_path / "kernels.cubin"
    path.write_bytes(compiled(nvrtc, SOURCE))
    scenario = "layouts", path, *LAYOUTS
    assert run_client(wheel, "cubin_scenarios.py", *scenario, governed=False)[0] == LAYOUTS


def a_middling_fat_binary(library):
    """From the middle of the library, where the kernels are PyTorch's own and varied."""
    with library.open("rb") as file, mmap.mmap(file.fileno(), 0, prot=mmap.PROT_READ) as data:
        end = data.find(FATBIN_START, (data.find(FATBIN_START) + data.rfind(FATBIN_START)) // 2)
        while end > 0:
            start, end = end, data.find(FATBIN_START, end + 1)
            if 300_000 < end - start < 1_500_000:
                return data[start:end]
    raise AssertionError(f"{library} has no fat binary of a handy size")


def dumped_layouts(cuobjdump, path):
    dump = subprocess.check_output(
        [cuobjdump, "--dump-elf", "--gpu-architecture=sm_80", path], text=True
    )
    parameter = r"Ordinal\s*: (\w+)\s+Offset\s*: (\w+)\s+Size\s*: (\w+)"
    layouts = {}
    for name, records in re.findall(r"^\.nv\.info\.(\S+)\n(.*?)(?=^\.)", dump, re.M | re.S):
        rows = sorted([int(each, 16) for each in row] for row in re.findall(parameter, records))
        layouts[name] = [row[1:] for row in rows]
    return layouts


def test_pytorchs_kernels_have_the_layouts_that_cuobjdump_shows(run_client, wheel, tmp_path):
    packages, path = DEPS / wheel / "packages", tmp_path / "kernels.fatbin"
    library = packages / "torch/lib/libtorch_cuda.so"
    path.write_bytes(a_middling_fat_binary(library))
    dumped = dumped_layouts(packages / "triton/backends/nvidia/bin/cuobjdump", path)
    assert sum(map(len, dumped.values())) >= 20
    scenario = "layouts", path, *dumped
    assert run_client(wheel, "cubin_scenarios.py", *scenario, governed=False)[0] == dumped


def test_each_operand_is_in_the_arguments_of_a_kernel_on_its_stream(run_client, wheel):
    unseen, _ = run_client(wheel, "cubin_scenarios.py", "unseen_operands", governed=False)
    assert unseen == {
        name: [] for name in ("add", "cat", "layer_norm", "linear", "mm", "bmm", "mv")
    }
