"""Marks for tests that run in a child process, on Metal or its stand-ins."""

import platform

import metal
import pytest
from launch import ON_A_MAC

needs_standins = pytest.mark.skipif(ON_A_MAC, reason="it needs the stand-ins' books or controls")
needs_residency_sets = pytest.mark.skipif(
    ON_A_MAC and int(platform.release().split(".")[0]) < 24, reason="it needs macOS 15 (Darwin 24)"
)


def governed(**variables):
    return pytest.mark.governed(library=metal.LIBRARY, driver=None, **variables)


def bare_and_governed(**variables):
    return pytest.mark.bare_and_governed(library=metal.LIBRARY, driver=None, **variables)


def plain_and_wrapped(**variables):
    """Runs a test, which takes `layer`, without and with Metal's debug layer."""
    layers = {"plain": {}, "debug": {"MTL_DEBUG_LAYER": 1}}
    cases = [pytest.param(name, marks=governed(**variables, **layers[name])) for name in layers]
    return pytest.mark.parametrize("layer", cases)
