"""Loads and launches the kernels of kernels.ptx, on the simulator or on a GPU."""

import ctypes
import struct
import threading
from contextlib import contextmanager
from ctypes import addressof, byref, c_size_t, c_uint, c_uint32, c_uint64, c_void_p
from pathlib import Path

import gpu
from gpu import attempt, call, new

PTX = Path(__file__).with_suffix(".ptx").read_bytes()
BUFFER_POINTER, BUFFER_SIZE = 1, 2
PORTABLE_AND_MAPPED = 3
SECONDS_FOR_A_HANG = 20


class Job(ctypes.Structure):
    _fields_ = [("count", c_uint64), ("words", c_uint64)]


PARAMETERS = {
    "add": (c_uint64, c_uint32, c_uint32),
    "add_indirect": (c_uint64, c_uint32, c_uint32),
    "add_in_struct": (c_uint32, Job),
    "spin": (c_uint64, c_uint64, c_uint64),
    "count_atomically": (c_uint64,),
}


class KernelNode(ctypes.Structure):
    """CUDA_KERNEL_NODE_PARAMS, of which the first version ends before `kernel`."""

    _fields_ = [
        ("function", c_void_p),
        ("grid", c_uint * 3),
        ("block", c_uint * 3),
        ("shared_bytes", c_uint),
        ("pointers", ctypes.POINTER(c_void_p)),
        ("extra", ctypes.POINTER(c_void_p)),
        ("kernel", c_void_p),
        ("context", c_void_p),
    ]


class Arguments:
    """A kernel's arguments, in both of the forms that the driver takes."""

    def __init__(self, types, values):
        fields = [(f"field{index}", each) for index, each in enumerate(types)]
        layout = type("Layout", (ctypes.Structure,), {"_fields_": fields})
        self.buffer = layout(*values)
        places = [getattr(layout, name) for name, _ in fields]
        self.size = c_size_t(places[-1].offset + places[-1].size)
        start = addressof(self.buffer)
        self.pointers = (c_void_p * len(places))(*(start + each.offset for each in places))
        self.extra = (c_void_p * 5)(BUFFER_POINTER, start, BUFFER_SIZE, addressof(self.size))


class Kernel:
    """Calling it launches it: `add(address, 4, 1, stream=stream)`. A struct is given as a tuple."""

    def __init__(self, handle, types):
        self.handle, self.types = handle, types

    def attempt(self, *values, stream=0, blocks=1, threads=1, packed=False, by="cuLaunchKernel"):
        arguments = Arguments(self.types, values)
        passed = (None, arguments.extra) if packed else (arguments.pointers, None)
        return attempt(by, self.handle, blocks, 1, 1, threads, 1, 1, 0, stream, *passed)

    def __call__(self, *values, **options):
        result = self.attempt(*values, **options)
        assert result == 0, f"the launch gave {result}"

    def node(self, *values, threads=1, packed=False):
        """The parameters of a graph's kernel node."""
        node = KernelNode(self.handle, (1, 1, 1), (threads, 1, 1))
        node.arguments = arguments = Arguments(self.types, values)
        if packed:
            node.extra = arguments.extra
        else:
            node.pointers = arguments.pointers
        return node


def load(name):
    """A CUfunction of the current context."""
    module = new("cuModuleLoadData", PTX)
    return Kernel(new("cuModuleGetFunction", module, name.encode()), PARAMETERS[name])


def load_from_library(name):
    """A CUkernel."""
    library = new("cuLibraryLoadData", PTX, None, None, 0, None, None, 0)
    return Kernel(new("cuLibraryGetKernel", library, name.encode()), PARAMETERS[name])


def words(address, count=1):
    return list(struct.unpack(f"{count}I", gpu.read(address, 4 * count)))


def zeroed(size):
    address = gpu.allocate(size)
    call("cuMemsetD8_v2", address, 0, size)
    call("cuStreamSynchronize", 0)
    return address


def table_of(address):
    """A buffer that holds a pointer, for `add_indirect`."""
    table = gpu.allocate(8)
    call("cuMemcpyHtoD_v2", table, byref(c_uint64(address)), 8)
    call("cuStreamSynchronize", 0)
    return table


class PinnedWord:
    """A word that both the CPU and the GPU can use. It starts at zero."""

    def __init__(self):
        self.address = new("cuMemHostAlloc", 8, PORTABLE_AND_MAPPED)
        self.value = 0

    @property
    def value(self):
        return c_uint64.from_address(self.address).value

    @value.setter
    def value(self, value):
        c_uint64.from_address(self.address).value = value


@contextmanager
def set_afterwards(flag):
    """If the block waits for the flag by mistake, this frees the GPU and fails the test."""
    rescue = threading.Timer(SECONDS_FOR_A_HANG, setattr, (flag, "value", 1))
    rescue.start()
    try:
        yield
        assert not rescue.finished.is_set(), "the host waited for work that could not finish"
    finally:
        rescue.cancel()
        flag.value = 1


@contextmanager
def blocked(stream):
    """Holds up what is queued in the stream from here on, until the block is left."""
    flag = PinnedWord()
    call("cuStreamWaitValue32_v2", stream, flag.address, 1, 0)
    with set_afterwards(flag):
        yield flag


@contextmanager
def spinning(stream, counter):
    """Keeps a kernel incrementing the word at `counter` until the block is left. Gives a
    PinnedWord, which has the number of increments once the stream has finished."""
    spin, flag, total = load("spin"), PinnedWord(), PinnedWord()
    spin(flag.address, counter, total.address, stream=stream)
    with set_afterwards(flag):
        assert attempt("cuStreamQuery", stream) == gpu.NOT_READY  # which starts it on the simulator
        yield total


def count_atomically(address, blocks=4, threads=256):
    """Returns what each kind of atomic counted. A half counts no further than 2048."""
    names = "add.u64", "cas.b64", "add.u32", "cas.b32", "add.f32", "f16x2 low", "f16x2 high", "f16"
    counters = struct.Struct("QQIIfeee")
    call("cuMemsetD8_v2", address, 0, counters.size)
    load("count_atomically")(address, blocks=blocks, threads=threads)
    return dict(zip(names, counters.unpack(gpu.read(address, counters.size))))
