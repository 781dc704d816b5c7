"""Runs the command, and makes programs for it to look at."""

import os
import shutil
import struct
from pathlib import Path

import pytest
from launch import BUILD, launch, program

COMMAND = BUILD / "vramgov"
BYSTANDER, STATIC, FOR_MUSL = (program(f"cli/bystander{end}") for end in ("", "-static", "-musl"))
NOBODY = 65534

as_root = pytest.mark.skipif(os.geteuid() != 0, reason="needs root, to act as two users")


def vramgov(*words, command=COMMAND, **more):
    return launch(command, *words, **{"preload": None} | more)


def seen_by_bystander(done):
    """Its arguments and its environment."""
    first, *rest = done.stdout.splitlines()
    return first.split("\t"), dict(line.split("=", 1) for line in rest if "=" in line)


def findings(done, verdict):
    lines = [line.split(maxsplit=1) for line in done.stdout.splitlines()]
    assert {word for word, _ in lines} <= {"ok", "warning", "problem"}
    return "\n".join(text for word, text in lines if word == verdict)


def copy(source, target):
    target.parent.mkdir(parents=True, exist_ok=True)
    return Path(shutil.copy(source, target))


def executable(path, content):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(content.encode() if isinstance(content, str) else content)
    path.chmod(0o755)
    return path


def for_another_machine(path):
    content, risc_v = bytearray(BYSTANDER.read_bytes()), 243
    struct.pack_into("<H", content, 18, risc_v)
    return executable(path, bytes(content))
