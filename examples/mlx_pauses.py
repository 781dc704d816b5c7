"""The slow start after a pause: decode time against idle time, without and with the heartbeat.

    pip install mlx
    make
    python examples/mlx_pauses.py [GIB_OF_WEIGHTS]

It runs itself twice, the second time under vramgov. Like mlx-lm's server, it wires its weights.
Only macOS unwires them; anywhere else the two columns differ by noise.
"""

from __future__ import annotations

import argparse
import os
import statistics
import subprocess
import sys
import time
from pathlib import Path

import mlx.core as mx

PAUSES = (0.2, 0.5, 0.8, 1.2, 1.6, 2.0)
WIDTH = 4096
LAYERS_PER_GIB = 2**30 // (2 * WIDTH * WIDTH)
BUILD = Path(__file__).resolve().parents[1] / os.environ.get("BUILD", "build")
PRELOAD, LIBRARY = (
    ("DYLD_INSERT_LIBRARIES", BUILD / "libvramgov.dylib")
    if sys.platform == "darwin"
    else ("LD_PRELOAD", BUILD / "libvramgov.so")
)


def decode_ms(layers: list[mx.array]) -> float:
    """Like a language model's step, it reads every weight once."""
    start = time.perf_counter()
    state = mx.ones((1, WIDTH), mx.float16)
    for weights in layers:
        state = mx.tanh(state @ weights)
    mx.eval(state)
    return 1000 * (time.perf_counter() - start)


def measure(gib: float, repeats: int) -> None:
    if mx.metal.is_available():
        mx.set_wired_limit(mx.device_info()["max_recommended_working_set_size"])
    count = max(1, round(gib * LAYERS_PER_GIB))
    layers = [mx.full((WIDTH, WIDTH), 1 / (WIDTH + layer), mx.float16) for layer in range(count)]
    mx.eval(layers)
    decode_ms(layers)
    for pause in PAUSES:
        times = []
        for _ in range(repeats):
            time.sleep(pause)
            times.append(decode_ms(layers))
        print(statistics.median(times))


def run(variables: dict[str, str]) -> list[float]:
    inherited = {k: v for k, v in os.environ.items() if not k.startswith(("VRAMGOV_", PRELOAD))}
    command = sys.executable, __file__, "--measure", *sys.argv[1:]
    return [float(ms) for ms in subprocess.check_output(command, env=inherited | variables).split()]


def compare(gib: float, repeats: int) -> None:
    if not LIBRARY.exists():
        sys.exit(f"{LIBRARY} is missing; run make first")
    bare = run({})
    governed = run({PRELOAD: str(LIBRARY), "VRAMGOV_KEEP_ALIVE": "3m"})
    print(f"Median of {repeats} decodes over {gib:g} GiB of weights on {mx.default_device()}")
    print("pause s  without ms  with heartbeat ms")
    for pause, without, with_heartbeat in zip(PAUSES, bare, governed):
        print(f"{pause:7.1f}  {without:10.1f}  {with_heartbeat:17.1f}")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("gib", nargs="?", type=float, default=4, help="of weights; 4 by default")
    parser.add_argument("--repeats", type=int, default=3, help="decodes after each pause")
    parser.add_argument("--measure", action="store_true", help=argparse.SUPPRESS)
    arguments = parser.parse_args()
    (measure if arguments.measure else compare)(arguments.gib, arguments.repeats)
