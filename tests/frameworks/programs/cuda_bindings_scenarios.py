"""NVIDIA's Python bindings of the driver, which find every function with cuGetProcAddress."""

from cuda.bindings import driver as cu
from serving import serve_all
from simulator import MIB, run_scenario


class OutOfMemory(Exception):
    pass


def check(answer):
    status, *values = answer
    if status == cu.CUresult.CUDA_ERROR_OUT_OF_MEMORY:
        raise OutOfMemory(status.name)
    assert status == cu.CUresult.CUDA_SUCCESS, status
    return values[0] if len(values) == 1 else values


def plain(size):
    check(cu.cuMemFree(check(cu.cuMemAlloc(size))))


def pooled(size):
    pool = check(cu.cuDeviceGetDefaultMemPool(0))
    check(cu.cuMemFreeAsync(check(cu.cuMemAllocFromPoolAsync(size, pool, 0)), 0))
    check(cu.cuStreamSynchronize(0))


def physical(size):
    properties = cu.CUmemAllocationProp()
    properties.type = cu.CUmemAllocationType.CU_MEM_ALLOCATION_TYPE_PINNED
    properties.location.type = cu.CUmemLocationType.CU_MEM_LOCATION_TYPE_DEVICE
    check(cu.cuMemRelease(check(cu.cuMemCreate(size, properties, 0))))


def serve(route, *sizes_mib):
    check(cu.cuInit(0))
    check(cu.cuCtxSetCurrent(check(cu.cuDevicePrimaryCtxRetain(0))))
    card = [size / MIB for size in (*check(cu.cuMemGetInfo()), check(cu.cuDeviceTotalMem(0)))]
    sizes = [int(size) * MIB for size in sizes_mib]
    return serve_all(globals()[route], sizes, OutOfMemory) | {"card": card}


run_scenario(globals())
