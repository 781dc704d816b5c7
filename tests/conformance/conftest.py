import functools

import pytest
from launch import ON_A_GPU
from results import record_observation


def pytest_collection_modifyitems(items):
    """On a GPU the time may run out, so the files on which spill rests come first."""
    if ON_A_GPU:
        first = {item.path for item in items if item.get_closest_marker("blocking")}
        items.sort(key=lambda item: item.path not in first)


@pytest.fixture
def observe(request):
    """Records what a driver does where NVIDIA's text leaves it open. The report compares them.
    It is no closure, since it has to be pickled for a shared fork."""
    return functools.partial(record_observation, request.node.user_properties)
