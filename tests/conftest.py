"""A preload and its settings are fixed when a process starts. So a test that is marked `bare`,
`governed` or `bare_and_governed` runs in a child pytest, whose variables the marker gives.
`library` in the marker chooses another build of vramgov."""

import os
import sys

import pytest

pytest.register_assert_rewrite("gpu", "launch")

from launch import LIBRARY, ROOT, launch  # noqa: E402

IN_CHILD = "IN_TEST_CHILD"


def marker_of(node):
    names = "bare", "governed", "bare_and_governed"
    return next(filter(None, map(node.get_closest_marker, names)), None)


@pytest.fixture(autouse=True)
def is_governed(request):
    marker = marker_of(request.node)
    return getattr(request, "param", marker is not None and marker.name == "governed")


def pytest_generate_tests(metafunc):
    marker = marker_of(metafunc.definition)
    if marker and marker.name == "bare_and_governed":
        metafunc.parametrize("is_governed", [False, True], ids=["bare", "governed"], indirect=True)


@pytest.hookimpl(tryfirst=True)
def pytest_pyfunc_call(pyfuncitem):
    marker = marker_of(pyfuncitem)
    if marker is None or IN_CHILD in os.environ:
        return None
    variables = {IN_CHILD: 1, "PYTEST_DISABLE_PLUGIN_AUTOLOAD": 1, **marker.kwargs}
    library = variables.pop("library", LIBRARY)
    preload = library if pyfuncitem.funcargs["is_governed"] else None
    command = sys.executable, "-m", "pytest", "-q", "--tb=short", pyfuncitem.nodeid
    assert "1 passed" in launch(*command, cwd=ROOT, preload=preload, **variables).stdout
    return True


def pytest_terminal_summary(terminalreporter):
    """Shows the figures that tests recorded with `record_property("figures", line)`."""
    reports = [*terminalreporter.getreports("passed"), *terminalreporter.getreports("failed")]
    lines = [text for each in reports for name, text in each.user_properties if name == "figures"]
    if lines:
        terminalreporter.section(
            "MiB and driver allocations, from the simulator's books or the kernel's"
        )
        terminalreporter.line("\n".join(lines))
