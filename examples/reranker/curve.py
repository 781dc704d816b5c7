"""Draws server.py's memory under load.py's requests and then idle, bare and governed.

    make curve

That writes docs/reranker-memory.svg. Memory is the kernel's RSS, sampled, so the briefest peaks
are missed.
"""

from __future__ import annotations

import argparse
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import NamedTuple

import matplotlib
from load import Request, send, workload
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from model import HUB_NAME
from watched import GLIBC, Allocator, Watched, vramgov, watched_server

SAMPLE_SECONDS = 0.05
TAIL_SECONDS = 10
# Mid-tones on no background, to be read on a light page and on a dark one.
INK, BARE, GOVERNED = "#768390", "#d1602b", "#2f81f7"
STYLE = {
    **dict.fromkeys(["text.color", "axes.labelcolor", "axes.edgecolor"], INK),
    **dict.fromkeys(["xtick.color", "ytick.color", "grid.color"], INK),
    "axes.spines.top": False,
    "axes.spines.right": False,
    "font.size": 11,
    "svg.fonttype": "none",  # text as text, which keeps the file small
    "svg.hashsalt": "curve",  # the same identifiers each time
}


class Curve(NamedTuple):
    seconds: list[float]  # from the end of the load, so that two curves go idle together
    mib: list[float]
    digest: str


def sample(server: Watched) -> tuple[float, float]:
    time.sleep(SAMPLE_SECONDS)
    return time.monotonic(), server.rss_mib()


def record(model: str, allocator: Allocator, requests: list[Request]) -> Curve:
    with watched_server(["--model", model], allocator) as server, ThreadPoolExecutor(1) as pool:
        samples = [sample(server)]
        digest = pool.submit(send, server.url, requests)
        while not digest.done():
            samples.append(sample(server))
        end = time.monotonic()
        while time.monotonic() < end + TAIL_SECONDS:
            samples.append(sample(server))
    return Curve([at - end for at, _ in samples], [mib for _, mib in samples], digest.result())


def draw_line(axes: Axes, curve: Curve, name: str, colour: str, above: bool) -> None:
    """One label sits above its line's end and one below, so they never collide."""
    axes.plot(curve.seconds, curve.mib, color=colour, linewidth=1.5)
    axes.annotate(
        f"{name}\n{curve.mib[-1]:,.0f} MiB idle",
        (curve.seconds[-1], curve.mib[-1]),
        xytext=(6, 0),
        textcoords="offset points",
        va="bottom" if above else "top",
        color=colour,
        weight="bold",
    )


def draw_frame(axes: Axes, highest_mib: float, requests: int) -> None:
    axes.set(xlabel="Seconds from the end of the load", ylabel="Resident memory, MiB")
    axes.set_ylim(0, 1.15 * highest_mib)
    axes.margins(x=0)
    axes.yaxis.set_major_formatter("{x:,.0f}")
    axes.grid(axis="y", alpha=0.2)
    axes.axvline(0, color=INK, linewidth=1, linestyle="--")
    at_the_top = {"transform": axes.get_xaxis_transform(), "va": "top"}
    axes.text(-0.4, 1, f"{requests} requests", ha="right", **at_the_top)
    axes.text(0.4, 1, "Idle", ha="left", **at_the_top)


def draw(bare: Curve, governed: Curve, requests: int, path: Path) -> None:
    with matplotlib.rc_context(STYLE):
        figure = Figure(figsize=(8, 3.4), layout="constrained")
        axes = figure.subplots()
        draw_line(axes, bare, "Bare", BARE, above=bare.mib[-1] >= governed.mib[-1])
        draw_line(axes, governed, "With vramgov", GOVERNED, above=bare.mib[-1] < governed.mib[-1])
        draw_frame(axes, max(bare.mib + governed.mib), requests)
        figure.savefig(path, transparent=True, metadata={"Date": None})


def main() -> None:
    parser = argparse.ArgumentParser(description="Draws the server's memory, bare and governed.")
    parser.add_argument("library", type=Path, help="libvramgov-host.so")
    parser.add_argument("picture", type=Path)
    parser.add_argument("--model", default=HUB_NAME, help="a folder, or a name on the hub")
    options = parser.parse_args()
    if not options.library.is_file():
        parser.error(f"{options.library} does not exist: run make")
    requests = workload()
    allocators = GLIBC, vramgov(options.library)
    bare, governed = (record(options.model, each, requests) for each in allocators)
    for name, (_, mib, digest) in ("bare", bare), ("governed", governed):
        print(f"{name}: {mib[0]:.0f} MiB, at most {max(mib):.0f}, idle {mib[-1]:.0f}; {digest}")
    draw(bare, governed, len(requests), options.picture)


if __name__ == "__main__":
    main()
