"""A variant that passes means something only if its sanitizer is there, and is heard."""

import subprocess
import sys

import pytest
import sanitizer
from launch import LIBRARY, launch, program

CHECKS = {"address": ["__asan_report_load", "__ubsan_handle"], "thread": ["__tsan_write"]}
FAULTS = {
    "address": {"read_past_the_end": "heap-buffer-overflow", "overflow": "signed integer overflow"},
    "thread": {"race": "data race"},
}


@pytest.mark.parametrize("check", CHECKS.get(sanitizer.NAME, []))
def test_the_library_is_instrumented(check):
    assert check in subprocess.check_output(["nm", "--dynamic", LIBRARY], text=True)


@pytest.mark.parametrize("fault", FAULTS.get(sanitizer.NAME, []))
def test_a_report_is_heard_from_a_grandchild_that_nobody_listens_to(fault, sanitizer_reports):
    script = f"import ctypes; ctypes.CDLL('{program('libplanted.so')}').{fault}()"
    launch("sh", "-c", '"$@" 2>/dev/null; true', "sh", sys.executable, "-c", script)
    assert FAULTS[sanitizer.NAME][fault] in sanitizer_reports()
