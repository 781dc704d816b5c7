"""Prints, as one line of JSON, what is behind libcuda.so.1. Then it keeps the driver initialised
until its input ends: without persistence mode, each later process would take seconds to start."""

import contextlib
import json
import sys
from ctypes import byref

import gpu
import unhooked
from simulator import MIB, driver


def describe():
    gpu.call("cuInit", 0)
    version = gpu.new("cuDriverGetVersion")
    card = {
        "name": unhooked.text("cuDeviceGetName", after=[0]),
        "mib": gpu.new("cuDeviceTotalMem_v2", 0) // MIB,
        "bus_id": unhooked.text("cuDeviceGetPCIBusId", after=[0]),
        "count": gpu.new("cuDeviceGetCount"),
        "cuda": f"{version // 1000}.{version % 1000 // 10}",
        "is_simulator": hasattr(driver.library, "cudasim_stat"),
        "driver": "unknown",
        "used_mib": "unknown",
    }
    with contextlib.suppress(OSError, AssertionError):  # the checks of NVML will say why
        handle, memory = unhooked.nvml_handle(0), unhooked.MemoryV2()
        card["driver"] = unhooked.text("nvmlSystemGetDriverVersion")
        unhooked.call("nvmlDeviceGetMemoryInfo_v2", handle, byref(memory))
        card["used_mib"] = memory.used // MIB
    return card


if __name__ == "__main__":
    try:
        print(json.dumps(describe()), flush=True)
    except (OSError, AssertionError) as error:
        print(json.dumps({"error": str(error).splitlines()[0]}), flush=True)
    sys.stdin.read()
