"""A server that uses every feature, in the surroundings that test_surroundings.py describes."""

import contextlib
import ctypes
import fcntl
import json
import os
import subprocess
import threading
import time

import gpu
from launch import BUILD
from mlx_standin import CudaMlx
from simulator import MIB, driver, eventually, mib, run_scenario

LIBC = ctypes.CDLL(None)
LIBC.malloc.restype = ctypes.c_void_p


def use_host_memory():
    for _ in range(4):
        block = LIBC.malloc(8 * MIB)
        ctypes.memset(block, 1, 8 * MIB)
        LIBC.free(ctypes.c_void_p(block))


def use_gpu():
    """Twice the resident limit, and then more than the limit."""
    gpu.use_primary_context()
    blocks = [gpu.allocate(4 * MIB) for _ in range(8)]
    for number, block in enumerate(blocks):
        gpu.call("cuMemsetD8_v2", block, number, 1)
    assert mib("used") < 32
    assert gpu.attempt("cuMemAlloc_v2", gpu.out(), 128 * MIB) == gpu.OUT_OF_MEMORY
    assert b"".join(gpu.read(block, 1) for block in blocks) == bytes(range(8))
    for block in blocks:
        gpu.free(block)


def command(*words):
    env = {name: value for name, value in os.environ.items() if name != "LD_PRELOAD"}
    done = subprocess.run([BUILD / "vramgov", *words], env=env, capture_output=True, text=True)
    return done.stdout


def entries():
    return json.loads(command("status", "--json") or "[]")


def work(trims=True):
    use_host_memory()
    use_gpu()
    assert not trims or eventually(lambda: mib("used") == 0)


def serve(listed="1"):
    """Returns the devices of its entries in the state folder."""
    work()
    if listed == "1":
        assert eventually(lambda: "released" in command("trim", str(os.getpid())))
    return [[device["device"] for device in entry["devices"]] for entry in entries()]


def serve_as_if_linked():
    ctypes.CDLL("libcuda.so.1", ctypes.RTLD_GLOBAL)
    LIBC.cudasim_stat.restype = ctypes.c_uint64
    driver.library = LIBC
    return serve()


# stderr.


def serve_with_a_file(path, how):
    """The file gets the number 2."""
    if how == "closes stderr":
        os.close(2)
    file = os.open(path, os.O_WRONLY | os.O_CREAT)
    os.set_inheritable(file, how == "opens as C does")
    os.write(file, b"mine")
    work()
    return file


def serve_with_a_new_stderr(path):
    os.dup2(os.open(path, os.O_WRONLY | os.O_CREAT), 2)
    work()


def serve_with_a_private_stderr():
    os.set_inheritable(2, False)
    work()


def on_threads(function, count=4):
    threads = [threading.Thread(target=function) for _ in range(count)]
    for thread in threads:
        thread.start()
    return threads


def allocate_often():
    gpu.use_primary_context()
    for _ in range(100):
        gpu.free(gpu.allocate(1024))


def write_to_closed_stderr():
    """Returns how many of its writes were taken."""
    taken, threads = 0, on_threads(allocate_often)
    while any(thread.is_alive() for thread in threads):
        taken += sum(LIBC.write(2, b"stray\n", 6) > 0 for _ in range(100))
    return taken


def log_past_a_full_pipe():
    """Returns what the log says once it is read again. A wait for each line would take minutes."""
    reader, writer = os.pipe()
    # The usual 64 KiB can hold all the lines that the rate limit allows in a second.
    fcntl.fcntl(writer, fcntl.F_SETPIPE_SZ, 16384)
    os.dup2(writer, 2)
    os.set_blocking(reader, False)
    for _ in range(10):
        for thread in on_threads(allocate_often):
            thread.join()
        time.sleep(0.1)
    said = b""  # the worker may tell of the loss as soon as there is room
    with contextlib.suppress(BlockingIOError):
        while more := os.read(reader, MIB):
            said += more
    gpu.use_primary_context()
    gpu.attempt("cuMemAlloc_v2", gpu.out(), 128 * MIB)
    return (said + os.read(reader, MIB)).decode()


# Threads.


def allow_threads(are_allowed):
    """A stack that cannot be mapped gives the same error as a limit on tasks, even to root."""
    attributes = ctypes.create_string_buffer(128)
    LIBC.pthread_attr_init(attributes)
    LIBC.pthread_attr_setstacksize(attributes, ctypes.c_size_t(8 * MIB if are_allowed else 2**60))
    assert LIBC.pthread_setattr_default_np(attributes) == 0


def serve_without_threads():
    allow_threads(False)
    for _ in range(3):
        work(trims=False)
    return entries()


def serve_once_threads_have_run_out():
    work()
    allow_threads(False)
    return serve()


def serve_once_threads_are_back():
    serve_without_threads()
    allow_threads(True)
    assert eventually(lambda: work(trims=False) or entries())
    return serve()


def only_allocate_once_threads_are_back():
    allow_threads(False)
    gpu.use_primary_context()
    gpu.allocate(512)
    allow_threads(True)
    return bool(eventually(lambda: gpu.allocate(512) and entries()))


def be_refused_without_threads():
    """Only the worker may trim MLX's cache. A wait for it at each refusal would take minutes."""
    allow_threads(False)
    mlx = CudaMlx()
    mlx.use(8)
    assert mlx.cached() > 0
    return [gpu.attempt("cuMemAlloc_v2", gpu.out(), 62 * MIB) for _ in range(100)]


if __name__ == "__main__":
    run_scenario(globals())
