"""The server of examples/reranker on real memory, with no simulator. Figures are RSS in MiB."""

import os
import time
from typing import NamedTuple

import pytest
from launch import BUILD, DEPS, ROOT
from load import send, workload
from simulator import eventually
from watched import GLIBC, vramgov, watched_server

REQUESTS = 40
IDLE_TRIM_SECONDS = 1
GOVERNED = vramgov(BUILD / "libvramgov-host.so", VRAMGOV_IDLE_TRIM=f"{IDLE_TRIM_SECONDS}s")
# A load also brings in code, and weights that are mapped from their file.
NEAR = 64
ENGINES = {"pytorch": [], "onnx": ["--engine", "onnx", "--no-arena"]}


class Outcome(NamedTuple):
    before: float
    idle: float
    digest: str


@pytest.fixture(autouse=True)
def packages(monkeypatch):
    path = [DEPS / name / "packages" for name in ("transformers", "torch-new", "onnxruntime")]
    monkeypatch.setenv("PYTHONPATH", os.pathsep.join(map(str, path)))


def serve(engine, allocator):
    options = ["--model", str(ROOT / "build/reranker"), *ENGINES[engine]]
    with watched_server(options, allocator) as server:
        before = server.rss_mib()
        digest = send(server.url, workload(REQUESTS))
        time.sleep(1.5 * IDLE_TRIM_SECONDS)
        if allocator is GOVERNED:  # on a busy machine the trim may be late
            eventually(lambda: server.rss_mib() < before + NEAR)
        assert server.complaints() == []
        return Outcome(before, server.rss_mib(), digest)


@pytest.mark.parametrize("engine", ENGINES)
def test_an_idle_server_gives_back_what_its_requests_left(engine, record_property):
    bare, governed = serve(engine, GLIBC), serve(engine, GOVERNED)
    for name, each in ("bare", bare), ("governed", governed):
        figures = f"before {each.before:.0f}, idle {each.idle:.0f}"
        record_property("figures", f"{engine} reranker on the CPU, real RSS, {name}: {figures}")
    assert governed.digest == bare.digest
    assert governed.idle < min(bare.before, governed.before) + NEAR
    assert governed.idle < bare.idle - NEAR
