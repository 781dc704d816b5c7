"""ONNX Runtime serving a real sentence embedder on its CUDA provider."""

import json
import os
import subprocess

import numpy as np
import onnxruntime as ort
from launch import BUILD, DEPS
from onnxruntime.capi.onnxruntime_pybind11_state import Fail, RuntimeException
from serving import serve_all, text_shapes
from simulator import eventually, run_scenario

SMALLEST = 1, 16


def serve(provider_options, run_options=None):
    providers = [("CUDAExecutionProvider", provider_options)]
    session = ort.InferenceSession(DEPS / "models/embedder.onnx", providers=providers)
    session.disable_fallback()
    assert "CUDAExecutionProvider" in session.get_providers()

    def embed(shape):
        inputs = {each.name: np.ones(shape, np.int64) for each in session.get_inputs()}
        assert session.run(None, inputs, run_options)[0].shape[:2] == shape

    return serve_all(embed, [*text_shapes(40), SMALLEST], (Fail, RuntimeException))


def defaults():
    return serve({})


def as_advised():
    run_options = ort.RunOptions()
    run_options.add_run_config_entry("memory.enable_memory_arena_shrinkage", "gpu:0")
    return serve({"arena_extend_strategy": "kSameAsRequested"}, run_options)


def on_the_cpu():
    """Returns its own status."""
    session = ort.InferenceSession(
        DEPS / "models/embedder.onnx", providers=["CPUExecutionProvider"]
    )
    session.run(None, {each.name: np.ones((4, 64), np.int64) for each in session.get_inputs()})

    def status():
        command = BUILD / "vramgov", "status", "--json", str(os.getpid())
        return json.loads(subprocess.check_output(command))[0]

    eventually(lambda: status()["hidden_cache"])
    return status()


run_scenario(globals())
