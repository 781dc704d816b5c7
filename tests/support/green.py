"""Green contexts, which are parts of a device's primary context."""

import ctypes

from gpu import NON_BLOCKING, call, new

SM_RESOURCE = 1
DEFAULT_STREAM = 1


def green_context():
    resource, description = (ctypes.c_char * 1024)(), ctypes.c_uint64()
    call("cuDeviceGetDevResource", 0, resource, SM_RESOURCE)
    call("cuDevResourceGenerateDesc", ctypes.byref(description), resource, 1)
    return new("cuGreenCtxCreate", description, 0, DEFAULT_STREAM)


def green_stream(green=None):
    return new("cuGreenCtxStreamCreate", green or green_context(), NON_BLOCKING, 0)
