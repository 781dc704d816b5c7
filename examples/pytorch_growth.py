"""The cache growth failure in PyTorch: a transformer whose requests keep changing shape.

    python examples/pytorch_growth.py
    LD_PRELOAD=$PWD/build/libvramgov.so VRAMGOV_CACHE_LIMIT=256M python examples/pytorch_growth.py

Without a GPU, run `make sim` and put tests/sim/run before `python`.
"""

from __future__ import annotations

import argparse
import ctypes
import random
import subprocess
from collections.abc import Iterator

import torch
from torch import nn

VOCABULARY = 32000
WIDTH = 768
SHORTEST, LONGEST = 16, 2048
MIB = 2**20

Shape = tuple[int, int]


def build_model() -> nn.Module:
    place = {"device": "cuda", "dtype": torch.float16}
    layers = [
        nn.TransformerEncoderLayer(WIDTH, 12, 4 * WIDTH, batch_first=True, norm_first=True, **place)
        for _ in range(4)
    ]
    embedding = nn.Embedding(VOCABULARY, WIDTH, **place)
    return nn.Sequential(embedding, *layers, nn.Linear(WIDTH, VOCABULARY, **place)).eval()


def rising_shapes(requests: int) -> Iterator[Shape]:
    for request in range(requests):
        yield 4, SHORTEST + (LONGEST - SHORTEST) * request // max(1, requests - 1)


def random_shapes(requests: int, seed: int = 1) -> Iterator[Shape]:
    generator = random.Random(seed)
    for _ in range(requests):
        yield generator.randint(1, 8), generator.randint(SHORTEST, LONGEST)


def serve(model: nn.Module, shape: Shape) -> torch.Tensor:
    with torch.inference_mode():
        tokens = torch.randint(VOCABULARY, shape).cuda()
        return model(tokens)[:, -1].argmax(-1).cpu()


def card_mib() -> int:
    """Seen from outside PyTorch: the simulator's books, or nvidia-smi's figure for all of GPU 0."""
    driver = ctypes.CDLL("libcuda.so.1")
    if hasattr(driver, "cudasim_stat"):
        driver.cudasim_stat.restype = ctypes.c_uint64
        return int(driver.cudasim_stat(0, b"used")) // MIB
    query = ["nvidia-smi", "--id=0", "--query-gpu=memory.used", "--format=csv,noheader,nounits"]
    return int(subprocess.check_output(query))


def main() -> None:
    parser = argparse.ArgumentParser(description="Serve requests of changing shape.")
    parser.add_argument("--shapes", choices=["rising", "random"], default="rising")
    parser.add_argument("--requests", type=int, default=300)
    options = parser.parse_args()
    shapes = rising_shapes if options.shapes == "rising" else random_shapes

    model = build_model()
    print("request  live peak MiB  card MiB")
    for number, shape in enumerate(shapes(options.requests), start=1):
        serve(model, shape)
        if number % 25 == 0 or number == options.requests:
            print(f"{number:7}  {torch.cuda.max_memory_allocated() // MIB:13}  {card_mib():8}")


if __name__ == "__main__":
    main()
