"""Reads the cross-built command, which nothing here can run."""

import re
import subprocess

import pytest
from launch import BUILD, ROOT
from test_dylib import CPU, SYSTEM, ZIG, imports, slice_of

MACOS = BUILD / "macos"


@pytest.mark.parametrize("cpu", [CPU.ARM64, CPU.X86_64], ids=["arm64", "x86_64"])
def test_it_needs_only_what_the_system_has_and_holds_its_scripts(cpu):
    command = slice_of(MACOS / "vramgov", cpu)
    assert {each.name for each in command.libraries} == {SYSTEM}
    exported = set(re.findall(r"[\w$]+", (ZIG / "darwin/libSystem.tbd").read_text()))
    assert {"__NSGetExecutablePath", "_proc_pidinfo"} <= imports(command, SYSTEM) <= exported
    constants = bytes(command.get_segment("__TEXT").content)
    assert (ROOT / "cli/completion/_vramgov").read_bytes() + b"\0" in constants


@pytest.mark.parametrize(
    ("library", "program", "warning"),
    [
        ("libvramgov.dylib", "vramgov", ""),
        ("libvramgov.dylib", "slices/aarch64.command", ""),
        ("slices/x86_64.dylib", "slices/aarch64.command", "for arm64, and the library for x86-64"),
    ],
)
def test_its_reader_understands_real_files(tmp_path, library, program, warning):
    command = tmp_path / "vramgov"
    command.write_bytes((BUILD / "as-on-a-mac/vramgov").read_bytes())
    command.chmod(0o755)
    (tmp_path / "libvramgov.dylib").symlink_to(MACOS / library)
    words = command, "run", MACOS / program
    done = subprocess.run(words, env={}, capture_output=True, text=True, check=False)
    assert done.returncode == 126
    assert warning in done.stderr if warning else "warning" not in done.stderr
