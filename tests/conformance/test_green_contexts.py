"""How a green context and its streams differ from the primary context."""

from ctypes import byref, c_uint64

import gpu
import pytest
from gpu import attempt, call, get, new, out
from green import green_context, green_stream
from kernels import blocked

pytestmark = pytest.mark.forked()


def test_the_second_variant_names_both_contexts_of_a_green_stream():
    primary, green, found = gpu.use_primary_context(), green_context(), c_uint64()
    assert get("cuStreamGetCtx_v2", green_stream(green), after=[byref(found)]) == primary
    assert found.value == green


def test_the_first_variant_names_the_green_context_or_before_cuda_13_refuses():
    gpu.use_primary_context()
    green, found = green_context(), c_uint64()
    result = attempt("cuStreamGetCtx", green_stream(green), byref(found))
    if get("cuDriverGetVersion") < 13000:
        assert result == gpu.NOT_SUPPORTED
    else:
        assert (result, found.value) == (0, new("cuCtxFromGreenCtx", green))


def test_a_green_context_waits_for_its_own_work_alone():
    gpu.use_primary_context()
    stream, green = gpu.stream(), green_context()
    with blocked(stream):
        call("cuCtxSetCurrent", new("cuCtxFromGreenCtx", green))
        call("cuCtxSynchronize")
        assert attempt("cuStreamQuery", stream) == gpu.NOT_READY


def test_a_green_context_takes_its_streams_and_their_captures_with_it():
    gpu.use_primary_context()
    stream = green_stream(green := green_context())
    call("cuStreamBeginCapture_v2", stream, gpu.CAPTURE_RELAXED)
    call("cuGreenCtxDestroy", green)
    assert attempt("cuStreamIsCapturing", stream, out()) != 0
    call("cuCtxSynchronize")
