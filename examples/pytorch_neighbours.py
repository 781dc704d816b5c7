"""Two PyTorch servers that do not fit one card together, and take turns.

    python examples/pytorch_neighbours.py
    build/vramgov run --keep-free 0 -- python examples/pytorch_neighbours.py

Each has 8 GiB of weights, for a card of 12 GiB. For another card, choose `--gib` as two thirds of
its size. Without a GPU, run `make sim` and put this before either command:

    CUDASIM_MEMORY=12G CUDASIM_SHARED=build/card tests/sim/run
"""

from __future__ import annotations

import argparse
import multiprocessing
import sys
import time
from collections.abc import Iterator
from concurrent.futures import ProcessPoolExecutor
from functools import cache

import torch

WIDTH, LAYERS_PER_GIB, TEXT_LENGTH = 4096, 32, 16
NAMES = "first", "second"


class Server:
    def __init__(self, seed: int, gib: float) -> None:
        self.seed, self.layers = seed, round(gib * LAYERS_PER_GIB)
        self.weights = [each.cuda() for each in self.weights_on_disk()]

    def weights_on_disk(self) -> Iterator[torch.Tensor]:
        """Made up, the same each time, and different for each layer."""
        generator = torch.Generator().manual_seed(self.seed)
        pattern = torch.rand(WIDTH, WIDTH, generator=generator).sub(0.5).div(16).half()
        return (pattern.roll(layer) for layer in range(self.layers))

    def answer(self) -> torch.Tensor:
        state = torch.ones(TEXT_LENGTH, WIDTH, dtype=torch.float16).cuda()
        for weight in self.weights:
            state = (state @ weight).tanh()
        return state.cpu()

    def is_intact(self) -> bool:
        pairs = zip(self.weights, self.weights_on_disk())
        return all(
            torch.equal(kept.cpu().view(torch.int64), original.view(torch.int64))
            for kept, original in pairs
        )


# These run in a server's own process.


@cache
def loaded(seed: int, gib: float) -> Server:
    return Server(seed, gib)


def time_request(seed: int, gib: float) -> float:
    server, began = loaded(seed, gib), time.perf_counter()
    server.answer()
    return time.perf_counter() - began


def is_intact(seed: int, gib: float) -> bool:
    return loaded(seed, gib).is_intact()


# The rest is their client, which does not touch the GPU.


def take_turns(processes: list[ProcessPoolExecutor], options: argparse.Namespace) -> None:
    """Each server loads its weights at its first request."""
    print("turn  server  first request  last request")
    for turn in range(options.turns):
        seed, seconds = turn % len(processes), []
        for _ in range(options.requests):
            try:
                seconds.append(processes[seed].submit(time_request, seed, options.gib).result())
            except torch.cuda.OutOfMemoryError:
                sys.exit(f"The {NAMES[seed]} server is out of memory in turn {turn + 1}.")
            time.sleep(options.pause)
        first_ms, last_ms = 1000 * seconds[0], 1000 * seconds[-1]
        print(f"{turn + 1:4}  {NAMES[seed]:6}  {first_ms:10.0f} ms  {last_ms:9.0f} ms", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description="Send requests to two servers in turn.")
    parser.add_argument("--gib", type=float, default=8, help="of weights in each server")
    parser.add_argument("--turns", type=int, default=6)
    parser.add_argument("--requests", type=int, default=10, help="in each turn")
    parser.add_argument("--pause", type=float, default=0.5, help="seconds after each request")
    options = parser.parse_args()
    if options.gib * LAYERS_PER_GIB < 1 or options.pause < 0:
        parser.error(f"--gib must be at least 1/{LAYERS_PER_GIB}, and --pause at least 0")
    if options.turns < len(NAMES) or options.requests < 1:
        parser.error("each server needs a turn with a request")

    processes = [ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) for _ in NAMES]
    take_turns(processes, options)
    for seed, process in enumerate(processes):
        if not process.submit(is_intact, seed, options.gib).result():
            sys.exit(f"The weights of the {NAMES[seed]} server have changed.")
    print(f"All {options.turns * options.requests} requests were served.")
    print("The weights of both servers read back bit for bit.")


if __name__ == "__main__":
    main()
