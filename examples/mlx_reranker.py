"""The cache growth failure in MLX: a reranker that meets a new shape on nearly every request.

    pip install mlx          # on Linux, "mlx[cpu]"
    python examples/mlx_reranker.py
    DYLD_INSERT_LIBRARIES=$PWD/build/libvramgov.dylib VRAMGOV_CACHE_LIMIT=256M \\
        python examples/mlx_reranker.py

On Linux, use LD_PRELOAD=$PWD/build/libvramgov.so. The weights are random, and the run stops once
the cache has reached 4 GiB.
"""

from __future__ import annotations

import random
from collections.abc import Iterator

import mlx.core as mx
from mlx import nn

MIB = 2**20
REQUESTS = 200
ENOUGH_CACHE = 4096 * MIB
VOCABULARY = 30_000
ON_A_GPU = mx.default_device() == mx.gpu
WIDTH, LAYERS, HEADS = (384, 6, 12) if ON_A_GPU else (16, 1, 4)


def build_model() -> nn.Module:
    if not ON_A_GPU:
        mx.set_cache_limit(64 * 1024 * MIB)  # on a GPU, the default is about all of memory
    mx.random.seed(0)
    encoder = nn.TransformerEncoder(LAYERS, WIDTH, HEADS)
    return nn.Sequential(
        nn.Embedding(VOCABULARY, WIDTH),
        lambda embedded: encoder(embedded, mask=None)[:, 0],
        nn.Linear(WIDTH, 1),
    )


def shapes(count: int) -> Iterator[tuple[int, int]]:
    """Each request has its own number of documents, padded to the longest of them."""
    generator = random.Random(1)
    for _ in range(count):
        yield generator.randint(4, 16), generator.randint(128, 512)


def rerank(model: nn.Module, shape: tuple[int, int]) -> list[float]:
    scores: list[float] = model(mx.random.randint(0, VOCABULARY, shape))[:, 0].tolist()
    return scores


def main() -> None:
    model = build_model()
    print("request  peak live MiB  cached MiB")
    for request, shape in enumerate(shapes(REQUESTS), 1):
        rerank(model, shape)
        cached = mx.get_cache_memory()
        if request % 20 == 0 or cached > ENOUGH_CACHE:
            print(f"{request:7}  {mx.get_peak_memory() // MIB:13}  {cached // MIB:10}", flush=True)
        if cached > ENOUGH_CACHE:
            break


if __name__ == "__main__":
    main()
