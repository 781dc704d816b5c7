"""What the host library offers to the loader, and asks of it."""

import re
import subprocess

from launch import HOST_LIBRARY, LIBRARY

C_FAMILY = {
    *("malloc", "calloc", "realloc", "reallocarray", "free", "free_sized", "free_aligned_sized"),
    *("posix_memalign", "aligned_alloc", "memalign", "valloc", "pvalloc"),
    *("malloc_usable_size", "malloc_trim"),
}
MAPPINGS = {
    *("mmap", "mmap64", "munmap", "mprotect", "pkey_mprotect", "madvise", "mlock", "mlock2"),
    *("setrlimit", "setrlimit64", "prlimit", "prlimit64"),
}
ALLOCATOR = C_FAMILY | MAPPINGS | {"unshare", "setns"}


def dynamic_symbols(library, which):
    listing = subprocess.check_output(["nm", "--dynamic", which, library], text=True)
    return {line.split()[-1] for line in listing.splitlines()}


def test_it_exports_the_allocator_on_top_of_what_the_gpu_library_does():
    for_the_gpu = dynamic_symbols(LIBRARY, "--defined-only")
    assert not for_the_gpu & ALLOCATOR
    assert dynamic_symbols(HOST_LIBRARY, "--defined-only") == for_the_gpu | ALLOCATOR


def test_it_links_only_the_c_library():
    section = subprocess.check_output(["readelf", "--dynamic", HOST_LIBRARY], text=True)
    needed = set(re.findall(r"NEEDED.*\[(.*)\]", section))
    assert needed <= {"libc.so.6", "libdl.so.2", "libpthread.so.0"}
    assert "PRIVATE" not in " ".join(dynamic_symbols(HOST_LIBRARY, "--undefined-only"))
