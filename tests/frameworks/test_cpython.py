"""The host library does no harm to CPython's own regression tests."""

import importlib.util
import subprocess
import sys
import warnings
from xml.etree import ElementTree

import pytest
from launch import HOST_LIBRARY, environment

MODULES = ["subprocess", "threading", "bytes", "array", "mmap", "thread"]
MODULES += "memoryview", "zlib", "threading_local"

# Most modules free too little to count as work, so the second way does some first.
REGRTEST = "import runpy; runpy.run_module('test', run_name='__main__')"
WAYS = {
    "default": (["-m", "test"], {}),
    "trimming": (["-c", f"bytearray(8 << 20); {REGRTEST}"], {"VRAMGOV_IDLE_TRIM": "5ms"}),
}
CASES = [(f"test_{name}", way) for name in MODULES for way in WAYS]
CASES.remove(("test_subprocess", "trimming"))  # half a minute, nearly all of it in small children

pytestmark = pytest.mark.skipif(
    not (importlib.util.find_spec("test") and importlib.util.find_spec("test.test_bytes")),
    reason="needs Python's test package (libpython3-testsuite on Debian)",
)


def regrtest(arguments, report, **variables):
    """Returns the names of the cases that failed, and all the output."""
    done = subprocess.run(
        [sys.executable, *arguments, "--verbose3", "--junit-xml", report],
        env=environment(driver=None, **variables),
        cwd=report.parent,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
        errors="replace",
        timeout=600,
        check=False,
    )
    assert report.exists(), done.stdout
    cases = list(ElementTree.parse(report).iter("testcase"))
    failed = {case.get("name") for case in cases if {"failure", "error"} & {e.tag for e in case}}
    assert cases and (done.returncode == 0 or failed), done.stdout
    return failed, done.stdout


@pytest.mark.parametrize("module, way", CASES)
def test_nothing_fails_that_passes_bare(module, way, tmp_path):
    start, settings = WAYS[way]
    failed, output = regrtest(
        [*start, module], tmp_path / "governed.xml", preload=HOST_LIBRARY, **settings
    )
    assert way == "default" or "governing host memory" in output
    if failed:
        again = ["-m", "test", module, *(f"--match={name}" for name in failed)]
        failed_bare, _ = regrtest(again, tmp_path / "bare.xml", preload=None)
        assert failed <= failed_bare, output
        warnings.warn(f"these fail without vramgov too: {sorted(failed)}", stacklevel=1)
