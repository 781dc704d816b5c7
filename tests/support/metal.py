"""Metal from Python: the real one on a Mac, and the stand-ins anywhere else."""

import ctypes
import functools
import mmap

import launch
from launch import BUILD, ON_A_MAC

BUILT = BUILD / "metal"
LIBRARY = launch.LIBRARY if ON_A_MAC else BUILT / "libvramgov.so"
FRAMEWORK = (
    "/System/Library/Frameworks/Metal.framework/Metal"
    if ON_A_MAC
    else BUILT / "System/Library/libMetal.so"
)
WORD = ctypes.c_size_t


@functools.cache
def process():
    """Looks symbols up as a linked program would, through whatever is preloaded."""
    if ON_A_MAC:  # or there is no default device
        ctypes.CDLL("/System/Library/Frameworks/CoreGraphics.framework/CoreGraphics")
    ctypes.CDLL(str(FRAMEWORK), ctypes.RTLD_GLOBAL)
    return ctypes.CDLL(None)


def call(function, *arguments):
    words = (WORD(each) if isinstance(each, int) else each for each in arguments)
    function.restype = WORD
    return function(*words)


def c(name, *arguments):
    return call(getattr(process(), name), *arguments)


def class_of(receiver):
    return c("object_getClass", receiver) if ON_A_MAC else WORD.from_address(receiver).value


def send(receiver, name, *arguments):
    selector = c("sel_registerName", name.encode())
    method = c("class_getMethodImplementation", class_of(receiver), selector)
    return call(ctypes.CFUNCTYPE(WORD)(method), receiver, selector, *arguments)


def stat(name):
    return c("metalsim_stat", name.encode())


def control(name, value):
    c("metalsim_set", name.encode(), value)


def default_device():
    return c("MTLCreateSystemDefaultDevice")


def devices(array):
    return [send(array, "objectAtIndex:", index) for index in range(send(array, "count"))]


def release(*objects):
    for each in objects:
        send(each, "release")


def descriptor(kind):
    return send(c("objc_getClass", f"MTL{kind}Descriptor".encode()), "new")


def buffer(device, size):
    return send(device, "newBufferWithLength:options:", size, 0)


def heap(device, size):
    """Its buffers are in shared storage, like the others here."""
    wanted = descriptor("Heap")
    send(wanted, "setSize:", size)
    send(wanted, "setStorageMode:", 0)
    return send(device, "newHeapWithDescriptor:", wanted)


def host_memory(size):
    """The address of pages that stay mapped for good."""
    pages = ctypes.c_char.from_buffer(mmap.mmap(-1, size))
    ctypes.pythonapi.Py_IncRef(ctypes.py_object(pages))
    return ctypes.addressof(pages)


def view(device, address, size):
    return send(device, "newBufferWithBytesNoCopy:length:options:deallocator:", address, size, 0, 0)


def resident_set(device, *members):
    """In llama.cpp's order."""
    residency = send(device, "newResidencySetWithDescriptor:error:", descriptor("ResidencySet"), 0)
    for member in members:
        send(residency, "addAllocation:", member)
    send(residency, "commit")
    send(residency, "requestResidency")
    return residency


def submit(queue, kind="commandBuffer", *arguments):
    commands = send(queue, kind, *arguments)
    send(commands, "enqueue")
    send(commands, "commit")
    send(commands, "waitUntilCompleted")
