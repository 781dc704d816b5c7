"""Runs each cmocka test by itself, so that the suite ends with one count."""

import re
from pathlib import Path

import pytest
from launch import DEPS, launch, program

CASES = [
    (source.stem, name)
    for source in sorted(Path(__file__).parent.glob("*_test.c"))
    for name in re.findall(r"^TEST\((\w+)\)", source.read_text(), re.M)
]


@pytest.mark.parametrize(("suite", "name"), CASES)
def test_unit(suite, name):
    done = launch(program(suite), name, preload=None, driver=DEPS / "cmocka")
    assert f"[       OK ] {name}\n" in done.stdout
