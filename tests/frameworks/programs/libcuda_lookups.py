"""Asks the driver for every name in the arguments, at every version and with every flag. Prints
where each answer points, if that differs from the version before. It needs no card."""

import ctypes
import functools
import sys
from pathlib import Path

VERSIONS = [1000 * major + 10 * minor for major in range(1, 16) for minor in range(10)]
FLAGS = 0, 1, 2  # the default, the legacy stream, the per-thread stream


class Place(ctypes.Structure):
    _fields_ = (("file", ctypes.c_char_p), ("base", ctypes.c_size_t), ("rest", ctypes.c_size_t * 2))


@functools.cache
def describe(address):
    place = Place()
    if not ctypes.CDLL(None).dladdr(ctypes.c_void_p(address), ctypes.byref(place)):
        return None
    return f"{Path(place.file.decode()).name.split('.')[0]}+{address - place.base:x}"


driver = ctypes.CDLL("libcuda.so.1")


def ask(entry, name, version, flags):
    function, status = ctypes.c_void_p(1), ctypes.c_int(-1)
    arguments = name.encode(), ctypes.byref(function), version, ctypes.c_uint64(flags)
    result = entry(*arguments, ctypes.byref(status))  # the first variant ignores the last
    return result, status.value, describe(function.value)


for name in sys.argv[1:]:
    export = ctypes.cast(getattr(driver, name, None), ctypes.c_void_p)
    print(name, "by dlsym:", describe(export.value))
    for entry in driver.cuGetProcAddress, driver.cuGetProcAddress_v2:
        for flags in FLAGS:
            previous = None
            for version in VERSIONS:
                if (answer := ask(entry, name, version, flags)) != previous:
                    print(f"{name} by {entry.__name__}, flags {flags}, from {version}:", *answer)
                previous = answer
