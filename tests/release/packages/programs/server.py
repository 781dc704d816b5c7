"""For each line of input, allocates and frees a block a hundred times, and answers with how many
allocations reached the driver."""

import ctypes
import sys

cuda = ctypes.CDLL("libcuda.so.1")
context, block = ctypes.c_void_p(), ctypes.c_uint64()
assert cuda.cuInit(0) == 0
assert cuda.cuDevicePrimaryCtxRetain(ctypes.byref(context), 0) == 0
assert cuda.cuCtxSetCurrent(context) == 0

for _ in sys.stdin:
    before = cuda.cudasim_stat(0, b"allocations")
    for _ in range(100):
        assert cuda.cuMemAlloc_v2(ctypes.byref(block), ctypes.c_size_t(8 << 20)) == 0
        assert cuda.cuMemFree_v2(block) == 0
    print(cuda.cudasim_stat(0, b"allocations") - before, flush=True)
