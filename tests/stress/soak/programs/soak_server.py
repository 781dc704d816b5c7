"""A PyTorch server with two threads, for soak.py to drive. It has hot and cold weights,
requests of changing shape, a graph, and large tensors on the CPU.

The simulator runs copies but not PyTorch's kernels, so it is copies whose results are checked."""

import ctypes
import gc
import random
from concurrent.futures import ThreadPoolExecutor

import simulator
import torch
from simulator import MIB
from tenancy import obey

WIDTH = 1024
WEIGHTS_MIB = 12, 12, 10, 10, 14, 16, 20, 6
HOT_WEIGHTS = 3
THREADS = 2
PATTERN = torch.randint(2**62, (max(WEIGHTS_MIB) * MIB // 8,))


def contents(seed, size):
    return PATTERN[: size // 8] ^ seed


class Weight:
    def __init__(self, seed, size):
        self.seed, self.size = seed, size
        self.words = contents(seed, size).cuda()
        self.matrix = self.words.view(torch.float16).view(-1, WIDTH)

    def is_intact(self):
        return torch.equal(self.words.cpu(), contents(self.seed, self.size))


class HeapFigures(ctypes.Structure):
    NAMES = "arena ordblks smblks hblks hblkhd usmblks fsmblks uordblks fordblks keepcost"
    _fields_ = tuple((name, ctypes.c_size_t) for name in NAMES.split())


class Tenant:
    def load(self, seed):
        self.random = random.Random(seed)
        self.weights = [self.new_weight(mib * MIB) for mib in WEIGHTS_MIB]
        self.streams = [torch.cuda.Stream() for _ in range(THREADS)]
        self.threads = ThreadPoolExecutor(THREADS)
        self.graph_output = torch.empty_like(self.weights[0].words)
        self.capture()
        gc.freeze()
        return sum(WEIGHTS_MIB) + WEIGHTS_MIB[0]

    def new_weight(self, size):
        return Weight(self.random.getrandbits(62), size)

    def capture(self):
        self.graph = torch.cuda.CUDAGraph()
        torch.accelerator.empty_host_cache()  # or PyTorch keeps 56 KiB for each deleted graph
        with torch.cuda.stream(self.streams[0]):
            self.graph.capture_begin()
            self.graph_output.copy_(self.weights[0].words)
            self.graph.capture_end()

    def answer(self, generator):
        rows = generator.randint(16, 2048)
        sent = contents(generator.getrandbits(62), rows * WIDTH * 2)
        received = sent.cuda()
        state = received.view(torch.float16).view(rows, WIDTH)
        cold = generator.choice(self.weights) if generator.random() < 0.2 else self.weights[0]
        for weight in *self.weights[:HOT_WEIGHTS], cold:
            state = (state @ weight.matrix.T).tanh() @ weight.matrix
        assert torch.equal(received.clone().cpu(), sent), "a request's data has changed"

    def answer_on(self, stream, seed, requests):
        generator = random.Random(seed)
        with torch.cuda.stream(stream):
            for _ in range(requests):
                self.answer(generator)

    def serve(self, requests_each):
        """Returns how many requests there were. One that fails ends the program."""
        index = self.random.randrange(len(self.weights))
        assert self.weights[index].is_intact(), "a weight has changed"
        self.weights[index] = self.new_weight(self.weights[index].size)
        if index == 0:
            self.capture()
        self.graph.replay()
        jobs = [
            self.threads.submit(self.answer_on, stream, self.random.random(), requests_each)
            for stream in self.streams
        ]
        for job in jobs:
            job.result()
        torch.cuda.synchronize()
        return THREADS * requests_each

    def is_refused(self, mib):
        try:
            torch.empty(mib * MIB, dtype=torch.uint8, device="cuda")
        except torch.cuda.OutOfMemoryError:
            return True
        return False

    def is_intact(self):
        self.graph.replay()
        is_copied = torch.equal(self.graph_output.cpu(), self.weights[0].words.cpu())
        return is_copied and all(weight.is_intact() for weight in self.weights)

    # The rest make no driver call.

    def books(self, *names):
        return {name: simulator.stat(name) for name in names}

    def heap_bytes(self):
        """What glibc has handed out, in every arena."""
        gc.collect()
        measure = ctypes.CDLL(None).mallinfo2
        measure.restype = HeapFigures
        figures = measure()
        return figures.uordblks + figures.hblkhd


obey(Tenant())
