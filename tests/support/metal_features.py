"""What the Metal device can do. A virtual Mac's can do less than its macOS version suggests.

Run with a feature's name, it ends with status 0 if the device has that. Metal may abort instead of
saying no, so each is tried in a process of its own.
"""

import functools
import subprocess
import sys

import metal
from launch import environment
from metal import send

SIZE = 2**20
FAMILY_APPLE_6 = 1006  # the oldest with residency sets


def heaps(device):
    heap = metal.heap(device, 8 * SIZE)
    return heap and send(heap, "newBufferWithLength:options:", SIZE, 0)


def views(device):
    view = metal.view(device, metal.host_memory(SIZE), SIZE)
    return view and send(view, "length") == SIZE


def residency_sets(device):
    selector = metal.c("sel_registerName", b"newResidencySetWithDescriptor:error:")
    has_method = metal.c("class_getInstanceMethod", metal.class_of(device), selector)
    return has_method and send(device, "supportsFamily:", FAMILY_APPLE_6) & 0xFF  # a BOOL


@functools.cache
def is_supported(feature, **variables):
    env = environment(preload=None, driver=None, MTL_DEBUG_LAYER=1, **variables)
    command = sys.executable, __file__, feature
    return subprocess.run(command, env=env, capture_output=True, check=False).returncode == 0


if __name__ == "__main__":
    sys.exit(not globals()[sys.argv[1]](metal.default_device()))
