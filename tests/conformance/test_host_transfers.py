"""Copies and fills on virtual memory that is on the host, or partly there. Each is queued behind a
write that is still to run, and in front of a read, so that one which leaves its turn shows."""

import ctypes
import random

import gpu
import pytest
import virtual
from gpu import ON_DEVICE_0, attempt, call, new
from launch import ON_A_GPU
from simulator import MIB
from virtual import DEVICE_MEMORY, HOST_MEMORY, UNIFIED_MEMORY, batch_of, pitched_copy

pytestmark = [pytest.mark.forked(), pytest.mark.shares_a_context, pytest.mark.blocking]

SIZE = 4 * MIB
WIDTH, PITCH, ROWS = 384, 512, 16
SPAN = PITCH * ROWS
DATA = random.Random(0).randbytes(SPAN)
EARLIER, UNTOUCHED = b"\xee" * SPAN, bytes(SPAN)


def in_rows(data, around):
    starts = range(0, SPAN, PITCH)
    return b"".join(data[at : at + WIDTH] + around[at + WIDTH : at + PITCH] for at in starts)


def copies(to, source, stream):
    """Each form of copy between two (memory type, address) pairs, and whether it goes by rows."""
    direction = "to".join("H" if kind == HOST_MEMORY else "D" for kind, _ in (to, source)[::-1])
    linear = to[1], source[1], SPAN
    yield f"cuMemcpy{direction}_v2", linear, False
    yield f"cuMemcpy{direction}Async_v2", (*linear, stream), False
    yield "cuMemcpy", linear, False
    yield "cuMemcpyAsync", (*linear, stream), False
    yield "cuMemcpyBatchAsync_v2", (*batch_of(linear), stream), False
    for kinds in (to[0], source[0]), (UNIFIED_MEMORY, UNIFIED_MEMORY):
        sides = (kinds[0], to[1], PITCH), (kinds[1], source[1], PITCH)
        flat, deep = pitched_copy(*sides, WIDTH, ROWS), pitched_copy(*sides, WIDTH, ROWS // 4, 4)
        yield "cuMemcpy2D_v2", (flat,), True
        yield "cuMemcpy2DUnaligned_v2", (flat,), True
        yield "cuMemcpy2DAsync_v2", (flat, stream), True
        yield "cuMemcpy3D_v2", (deep,), True
        yield "cuMemcpy3DAsync_v2", (deep, stream), True


def fills(address, stream):
    """Each form of fill, and what it should leave."""
    for size in 1, 2, 4:
        value, filled = int.from_bytes(DATA[:size], "little"), DATA[:size] * (SPAN // size)
        for suffix, last in ("_v2", ()), ("Async", (stream,)):
            yield f"cuMemsetD{8 * size}{suffix}", (address, value, SPAN // size, *last), filled
            arguments = address, PITCH, value, WIDTH // size, ROWS, *last
            yield f"cuMemsetD2D{8 * size}{suffix}", arguments, in_rows(filled, EARLIER)


class Bench:
    """A span with a border between two mappings in its middle. The bench itself reads and writes
    each half separately. Its stream takes turns with the legacy one, which plain calls use."""

    def __init__(self, locations, cpu_has_access):
        start = virtual.block(SIZE, *locations)
        for index, location in enumerate(locations):
            if cpu_has_access and location != ON_DEVICE_0:
                virtual.grant(start + index * SIZE, SIZE, location)
        self.span = DEVICE_MEMORY, start + SIZE - SPAN // 2
        self.stream = gpu.stream(flags=0)
        self.pageable = ctypes.create_string_buffer(SPAN)
        self.staging = {data: self.on_device(data) for data in (DATA, EARLIER, UNTOUCHED)}
        self.result = gpu.allocate(SPAN)
        self.partners = {
            "pageable": (HOST_MEMORY, ctypes.addressof(self.pageable)),
            "pinned": (HOST_MEMORY, new("cuMemHostAlloc", SPAN, 0)),
            "ordinary": (DEVICE_MEMORY, gpu.allocate(SPAN)),
            "host-backed": (DEVICE_MEMORY, virtual.block(SIZE, virtual.host())),
        }

    @staticmethod
    def on_device(data):
        call("cuMemcpyHtoD_v2", address := gpu.allocate(SPAN), data, SPAN)
        return address

    def queue_halves(self, to, source):
        for offset in 0, SPAN // 2:
            call("cuMemcpyAsync", to + offset, source + offset, SPAN // 2, self.stream)

    def set_now(self, side, data):
        self.queue_halves(side[1], self.staging[data])
        call("cuStreamSynchronize", self.stream)

    def set_late(self, data):
        self.set_now(self.span, UNTOUCHED)
        if ON_A_GPU:  # which would otherwise be done before the next call
            call("cuLaunchHostFunc", self.stream, ctypes.CDLL(None).usleep, 2000)
        self.queue_halves(self.span[1], self.staging[data])

    def contents(self, side):
        if side[0] == HOST_MEMORY:
            call("cuCtxSynchronize")
            return ctypes.string_at(side[1], SPAN)
        self.queue_halves(self.result, side[1])
        return gpu.read(self.result, SPAN)

    def outcome(self, symbol, arguments, target, expected):
        result = attempt(symbol, *arguments)
        is_right = self.contents(target) == (EARLIER if result else expected)
        return (f"error {result}" if result else "right") if is_right else "wrong data"

    def outcomes(self):
        for symbol, arguments, expected in fills(self.span[1], self.stream):
            self.set_late(EARLIER)
            yield symbol, self.outcome(symbol, arguments, self.span, expected)
        for name, partner in self.partners.items():
            for way, to, source in ("from", self.span, partner), ("to", partner, self.span):
                for symbol, arguments, by_rows in copies(to, source, self.stream):
                    self.set_now(partner, DATA if partner is source else EARLIER)
                    self.set_late(EARLIER if partner is source else DATA)
                    expected = in_rows(DATA, EARLIER) if by_rows else DATA
                    yield f"{symbol} {way} {name}", self.outcome(symbol, arguments, to, expected)


def forms_by_outcome(locations, cpu_has_access):
    forms = {}
    for form, outcome in Bench(locations, cpu_has_access).outcomes():
        forms.setdefault(outcome, []).append(form)
    return forms


with_and_without_the_cpu = pytest.mark.parametrize(
    "cpu_has_access", [False, True], ids=["gpu_only", "cpu_too"]
)


@with_and_without_the_cpu
def test_copies_and_fills_on_the_host_are_right_and_in_order(cpu_has_access):
    gpu.use_primary_context()
    forms = forms_by_outcome([virtual.host()] * 2, cpu_has_access)
    assert forms.pop("right")
    assert forms == {}


@with_and_without_the_cpu
def test_copies_and_fills_across_a_change_of_backing_are_right_or_refused(cpu_has_access, observe):
    gpu.use_primary_context()
    locations = [ON_DEVICE_0, virtual.host()]
    for name, order in ("device then host", locations), ("host then device", locations[::-1]):
        forms = forms_by_outcome(order, cpu_has_access)
        observe(f"{name}: forms by outcome", {key: len(each) for key, each in forms.items()})
        assert forms.get("wrong data") is None
