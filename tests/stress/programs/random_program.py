"""A seeded program on the driver API: random_program.py SEED [STEP...]

The steps that are named failed without vramgov, and are left out. It prints what each step did. It
never waits while its own stream is blocked, so it cannot hang by itself."""

import faulthandler
import json
import os
import random
import sys
import time
from ctypes import byref, c_uint64

import gpu
import graphs
import kernels
from gpu import attempt, call
from simulator import MIB, stat

STEPS = 300
CARD = 6 << 30
PAUSE_SECONDS, IDLE_SECONDS = 0.25, 5.4  # enough for a trim to the ceiling, and for the idle trim


class Program:
    def __init__(self, seed, left_out):
        self.random, self.left_out = random.Random(seed), left_out
        gpu.use_primary_context()
        self.pool = gpu.retaining_pool()
        self.stream, self.side = gpu.stream(), gpu.stream()
        self.spin, self.counter = kernels.load("spin"), kernels.zeroed(8)
        self.total = kernels.PinnedWord()
        self.sizes = [self.random.randint(1, 400) * MIB for _ in range(3)] + [4096]
        self.blocks, self.pooled, self.graphs = {}, {}, []
        self.flag = None  # that the side stream is waiting for
        self.step = self.pool_peak = 0

    def take(self, symbol, size, *more):
        """The address, or None."""
        address = c_uint64()
        failed = self.step in self.left_out or attempt(symbol, byref(address), size, *more)
        self.failed |= bool(failed)
        return None if failed else address.value

    def add_block(self, size):
        if address := self.take("cuMemAlloc_v2", size):
            self.blocks[address] = size
            call("cuMemsetD32Async", address + size - 4, size // 4, 1, self.stream)

    def pick(self, buffers):
        return list(buffers)[self.random.randrange(len(buffers))]

    def allocate(self):
        """Mostly sizes that repeat, and some that are a little smaller or new."""
        size = self.random.choice(self.sizes)
        self.add_block(self.random.choice([size] * 4 + [size // 64 * 60, size // 4 * 8 + MIB]))

    def fill_the_card(self):
        """Takes what would be free without vramgov, to within a few pages."""
        held = sum(-(-size // (2 * MIB)) * 2 * MIB for size in self.blocks.values() if size > MIB)
        if (size := CARD - held - self.pool_peak - 8 * MIB) > 0:
            self.add_block(size)

    def free(self):
        if self.flag and os.environ["CUDASIM_FREE_WAITS"] == "1":
            return
        for _ in range(min(len(self.blocks), self.random.randint(1, 3))):
            address = self.pick(self.blocks)
            size = self.blocks.pop(address)
            word = kernels.PinnedWord()
            call("cuMemcpyDtoHAsync_v2", word.address, address + size - 4, 4, self.stream)
            call("cuStreamSynchronize", self.stream)
            assert word.value == size // 4
            gpu.free(address)

    def allocate_from_pool(self):
        size = self.random.randint(1, 40) * 32 * MIB
        if address := self.take("cuMemAllocFromPoolAsync", size, self.pool, self.stream):
            self.pooled[address] = size
            self.pool_peak = max(self.pool_peak, sum(self.pooled.values()))

    def free_to_pool(self):
        """Whether or not a graph uses it."""
        for _ in range(min(len(self.pooled), self.random.randint(1, 3))):
            address = self.pick(self.pooled)
            del self.pooled[address]
            call("cuMemFreeAsync", address, self.stream)
        call("cuStreamSynchronize", self.stream)

    def capture(self):
        buffer = self.pick(self.pooled) if self.pooled else self.counter
        call("cuStreamBeginCapture_v2", self.stream, gpu.CAPTURE_RELAXED)
        call("cuMemsetD8Async", buffer + 4, 1, 4, self.stream)
        size = self.random.choice(self.sizes) * self.random.randint(1, 4)
        address = self.take("cuMemAlloc_v2", size)
        graph = gpu.get("cuStreamEndCapture", self.stream)
        self.graphs.append(graphs.instantiate(graph))
        call("cuGraphDestroy", graph)
        if address:
            self.blocks[address] = size
            call("cuMemsetD32Async", address + size - 4, size // 4, 1, self.stream)

    def replay(self):
        for graph in self.graphs:
            call("cuGraphLaunch", graph, self.stream)
        call("cuStreamSynchronize", self.stream)

    def destroy_graphs(self):
        while self.graphs:
            call("cuGraphExecDestroy", self.graphs.pop())

    def block(self):
        """A posted receive, or a persistent kernel."""
        if self.flag:
            return
        self.flag = kernels.PinnedWord()
        if self.random.random() < 0.5:
            call("cuStreamWaitValue32_v2", self.side, self.flag.address, 1, 0)
        else:
            self.spin(self.flag.address, self.counter, self.total.address, stream=self.side)

    def unblock(self):
        if self.flag:
            self.flag.value, self.flag = 1, None
            call("cuStreamSynchronize", self.side)

    def fork(self):
        if (child := os.fork()) == 0:
            os._exit(attempt("cuMemAlloc_v2", gpu.out(), MIB))
        assert os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]) == gpu.NOT_INITIALIZED

    def pause(self):
        time.sleep(PAUSE_SECONDS)

    def idle(self):
        time.sleep(IDLE_SECONDS)

    def run(self):
        weights = {self.allocate: 30, self.free: 22, self.fill_the_card: 3, self.fork: 1}
        weights |= {self.allocate_from_pool: 6, self.free_to_pool: 5, self.pause: 2}
        weights |= {self.capture: 2, self.replay: 4, self.destroy_graphs: 2}
        weights |= {self.block: 3, self.unblock: 5}
        actions = self.random.choices(list(weights), list(weights.values()), k=STEPS)
        actions[STEPS // 2] = self.idle
        for step, action in enumerate([*actions, self.replay, self.unblock]):
            self.step, self.failed, taken = step, False, stat("allocations")
            action()
            yield {
                "action": action.__name__,
                "failed": self.failed,
                "grew": stat("allocations") > taken,
                "blocked": self.flag is not None,
                "used": stat("used"),
            }


faulthandler.dump_traceback_later(60, exit=True)
seed, *left_out = map(int, sys.argv[1:])
print(json.dumps(list(Program(seed, left_out).run())))
