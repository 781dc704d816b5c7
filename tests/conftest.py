"""A preload and its settings are fixed when a process starts. So a test that is marked `bare`,
`governed` or `bare_and_governed` runs in a child pytest, whose variables the marker gives.
`library` in the marker chooses another build of vramgov. A test that is marked `forked` has no
preload, and so needs only a fork."""

import contextlib
import functools
import inspect
import os
import signal
import sys

import pytest

pytest.register_assert_rewrite("gpu", "launch", "measures")

import sanitizer  # noqa: E402
from forking import SharedFork, conclude, in_a_fork, run_test  # noqa: E402
from launch import LIBRARY, ON_A_GPU, ROOT, environment, launch  # noqa: E402
from results import Results  # noqa: E402

IN_CHILD = "IN_TEST_CHILD"


def marker_of(node):
    names = "bare", "governed", "bare_and_governed", "forked"
    return next(filter(None, map(node.get_closest_marker, names)), None)


@pytest.fixture(autouse=True)
def is_governed(request):
    marker = marker_of(request.node)
    return getattr(request, "param", marker is not None and marker.name == "governed")


@pytest.fixture(scope="module", autouse=True)
def shared_fork():
    fork = SharedFork()
    yield fork
    fork.end()


@pytest.fixture
def stage(tmp_path):
    from puppets import Stage  # which loads what few tests need

    with contextlib.closing(Stage(tmp_path)) as made:
        yield made


@pytest.fixture(scope="session")
def sanitizer_reports():
    with sanitizer.collecting_reports() as take:
        yield take


@pytest.fixture(autouse=bool(sanitizer.NAME) and IN_CHILD not in os.environ)
def no_sanitizer_report(sanitizer_reports):
    yield
    if reports := sanitizer_reports():
        pytest.fail(reports, pytrace=False)


def pytest_generate_tests(metafunc):
    marker = marker_of(metafunc.definition)
    if marker and marker.name == "bare_and_governed":
        metafunc.parametrize("is_governed", [False, True], ids=["bare", "governed"], indirect=True)


def heed_ignored_signals():
    """nohup and a shell's `&` leave these ignored, and the programs under test would inherit it."""
    for number in signal.SIGHUP, signal.SIGINT, signal.SIGQUIT:
        if signal.getsignal(number) == signal.SIG_IGN:
            signal.signal(number, lambda *_: None)  # exec turns a handler into the default


def pytest_configure(config):
    heed_ignored_signals()
    if "TEST_RESULTS" in os.environ:
        config.pluginmanager.register(Results(os.environ["TEST_RESULTS"]))


@pytest.hookimpl(tryfirst=True)
def pytest_runtest_setup(item):
    for mark in item.iter_markers("not_under"):
        if sanitizer.NAME in mark.args:
            pytest.skip(f"not under the {sanitizer.NAME} sanitizer: {mark.kwargs['reason']}")
    if not ON_A_GPU:
        return
    risk = item.get_closest_marker("by_name")
    if risk and item.originalname not in os.environ.get("TEST_BY_NAME", "").split():
        pytest.skip(f"runs only by name, since it {risk.args[0]}")
    if not item.get_closest_marker("on_gpu") and item.path.parent.name != "conformance":
        pytest.skip("needs the simulator")


def run_forked(item, variables):
    arguments = {name: item.funcargs[name] for name in inspect.signature(item.obj).parameters}
    variables_of_child = environment(preload=None, **variables)
    test = functools.partial(
        run_test, variables_of_child, item.obj, arguments, item.user_properties
    )
    is_shared = item.get_closest_marker("shares_a_context") and not item.get_closest_marker(
        "by_name"
    )
    run = item.funcargs["shared_fork"].call if is_shared else in_a_fork
    outcome, item.user_properties[:] = run(test)
    conclude(*outcome)


@pytest.hookimpl(tryfirst=True)
def pytest_pyfunc_call(pyfuncitem):
    marker = marker_of(pyfuncitem)
    if marker is None or IN_CHILD in os.environ:
        return None
    if marker.name == "forked":
        run_forked(pyfuncitem, marker.kwargs)
        return True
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
            "figures"
            if ON_A_GPU
            else "MiB and driver allocations, from the simulator's books or the kernel's"
        )
        terminalreporter.line("\n".join(lines))
