"""Marks for tests that run in a child process, on Metal or its stand-ins."""

import os

import metal
import pytest
from launch import ON_A_MAC
from metal_features import is_supported

needs_standins = pytest.mark.skipif(ON_A_MAC, reason="it needs the stand-ins' books or controls")


def needs(*features):
    """Names functions of metal_features. A child runs only tests that its parent let through."""
    asks = ON_A_MAC and "IN_TEST_CHILD" not in os.environ
    lacking = [each for each in features if asks and not is_supported(each)]
    return pytest.mark.skipif(bool(lacking), reason=f"the device has no {' or '.join(lacking)}")


def governed(**variables):
    return pytest.mark.governed(library=metal.LIBRARY, driver=None, **variables)


def bare_and_governed(**variables):
    return pytest.mark.bare_and_governed(library=metal.LIBRARY, driver=None, **variables)


def plain_and_wrapped(**variables):
    """Runs a test, which takes `layer`, without and with Metal's debug layer."""
    layers = {"plain": {}, "debug": {"MTL_DEBUG_LAYER": 1}}
    cases = [pytest.param(name, marks=governed(**variables, **layers[name])) for name in layers]
    return pytest.mark.parametrize("layer", cases)
