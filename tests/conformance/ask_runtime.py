"""Prints the card as NVIDIA's runtime, from the folder given, reports it: the total in the device's
properties, the total of cudaMemGetInfo, and the free bytes before and after allocating 64 MiB."""

import ctypes
import sys
from ctypes import byref, c_size_t

TOTAL_OFFSET = 288  # of totalGlobalMem in cudaDeviceProp


def main():
    runtime = ctypes.CDLL(f"{sys.argv[1]}/libcudart.so.13")
    if error := runtime.cudaFree(None):
        print("error", error)
        return
    properties = ctypes.create_string_buffer(4096)
    total, before, after, block = (c_size_t() for _ in range(4))
    assert runtime.cudaGetDeviceProperties(properties, 0) == 0
    assert runtime.cudaMemGetInfo(byref(before), byref(total)) == 0
    assert runtime.cudaMalloc(byref(block), c_size_t(64 << 20)) == 0
    assert runtime.cudaMemGetInfo(byref(after), byref(total)) == 0
    property_total = c_size_t.from_buffer(properties, TOTAL_OFFSET)
    print(property_total.value, total.value, before.value, after.value)


if __name__ == "__main__":
    main()
