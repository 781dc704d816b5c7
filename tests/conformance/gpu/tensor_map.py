"""A tensor map of rows of 32-bit words, as tensor_map.ptx reads them."""

import ctypes
from ctypes import c_uint64

import gpu

WORDS, ROWS = 64, 1024
UNSIGNED_32 = 2
SIZE = 128


def room():
    """For a map, which is aligned to its size."""
    buffer = bytearray(2 * SIZE)
    start = ctypes.addressof(ctypes.c_char.from_buffer(buffer))
    return (ctypes.c_char * SIZE).from_buffer(buffer, -start % SIZE)


def attempt_to_encode(target, address):
    sides, strides = (c_uint64 * 2)(WORDS, ROWS), (c_uint64 * 1)(4 * WORDS)
    layout = sides, strides, gpu.ints(WORDS, 1), gpu.ints(1, 1), 0, 0, 0, 0
    return gpu.attempt("cuTensorMapEncodeTiled", target, UNSIGNED_32, 2, address, *layout)
