"""The driver and NVML as they are past vramgov's hooks."""

import ctypes
import functools
import uuid
from ctypes import byref, c_uint, c_uint64, c_void_p


@functools.cache
def libc_dlsym():
    dlvsym = ctypes.CDLL(None).dlvsym
    dlvsym.restype = c_void_p
    address = dlvsym(None, b"dlsym", b"GLIBC_2.2.5") or dlvsym(None, b"dlsym", b"GLIBC_2.17")
    return ctypes.CFUNCTYPE(c_void_p, c_void_p, ctypes.c_char_p)(address)


def function(symbol):
    library = ctypes.CDLL("libnvidia-ml.so.1" if symbol.startswith("nvml") else "libcuda.so.1")
    address = libc_dlsym()(library._handle, symbol.encode())
    assert address, f"there is no {symbol}"
    return ctypes.CFUNCTYPE(ctypes.c_int)(address)


def call(symbol, *arguments):
    result = function(symbol)(*arguments)
    assert result == 0, f"{symbol} gave {result}"


def text(symbol, *before, after=()):
    """Calls a function that fills a string."""
    buffer = ctypes.create_string_buffer(96)
    call(symbol, *before, buffer, len(buffer), *after)
    return buffer.value.decode()


def uuid_of(device):
    """CUDA's, in NVML's spelling."""
    raw = ctypes.create_string_buffer(16)
    call("cuDeviceGetUuid", raw, device)
    return f"GPU-{uuid.UUID(bytes=raw.raw)}"


def nvml_handle(device):
    handle, bus_id = c_void_p(), text("cuDeviceGetPCIBusId", after=[device])
    call("nvmlInit_v2")
    call("nvmlDeviceGetHandleByPciBusId_v2", bus_id.encode(), byref(handle))
    return handle


class Memory(ctypes.Structure):
    _fields_ = [(name, c_uint64) for name in ("total", "free", "used")]


class MemoryV2(ctypes.Structure):
    _fields_ = [
        ("version", c_uint),
        *((n, c_uint64) for n in ("total", "reserved", "free", "used")),
    ]

    def __init__(self):
        super().__init__(version=ctypes.sizeof(self) | 2 << 24)
