"""A program that is confined works as it does bare, and is still governed."""

import re
import shutil
import subprocess

import pytest
from heaps import messages, run, warnings

SOON = {"VRAMGOV_IDLE_TRIM": "500ms"}


def calls_in(group):
    listing = subprocess.check_output(["systemd-analyze", "syscall-filter", group], text=True)
    words = set(re.findall(r"^ +([@\w-]+)$", listing, re.M))
    return words.union(*(calls_in(word) for word in words if word.startswith("@")))


@pytest.mark.skipif(not shutil.which("systemd-analyze"), reason="needs systemd")
def test_it_keeps_to_the_system_calls_of_a_hardened_service():
    allowed = calls_in("@system-service") - calls_in("@privileged") - calls_in("@resources")
    macros = subprocess.check_output(
        ["cc", "-E", "-dM", "-"], input="#include <sys/syscall.h>", text=True
    )
    numbers = [n for name, n in re.findall(r"__NR(?:3264)?_(\w+) (\d+)", macros) if name in allowed]
    done = run("sandboxes", "under_a_filter", " ".join(numbers), **SOON)
    assert not warnings(done)
    assert re.search(r"released [\d.]+ ?M", messages(done, "exit")[0])


@pytest.mark.skipif(
    subprocess.run(["unshare", "--user", "true"], check=False).returncode != 0,
    reason="needs user namespaces",
)
@pytest.mark.parametrize("scenario", ["a_new_user_namespace", "a_childs_user_namespace"])
def test_the_worker_keeps_no_program_from_changing_namespaces(scenario):
    run("sandboxes", scenario, **SOON)


def test_a_change_that_is_wrong_fails_as_it_would_bare():
    run("sandboxes", "a_call_that_fails_anyway", **SOON)
