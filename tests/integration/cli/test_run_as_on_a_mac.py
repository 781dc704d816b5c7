"""A build for Linux with the behaviour of macOS. It cannot show what dyld does."""

import functools
import plistlib
import random
import struct

import pytest
from commands import BYSTANDER, STATIC, copy, executable, seen_by_bystander, vramgov
from launch import BUILD

X86_64, ARM64, ARM64E = (0x01000007, 3), (0x0100000C, 0), (0x0100000C, 0x80000002)
HARDENED, AD_HOC = 0x10000, 0x2
VARIABLES = "com.apple.security.cs.allow-dyld-environment-variables"
VALIDATION = "com.apple.security.cs.disable-library-validation"


def blob(magic, content):
    return struct.pack(">2I", magic, 8 + len(content)) + content


def mach_o(cpu, flags=AD_HOC, entitlements=()):
    directory = blob(0xFADE0C02, struct.pack(">2I", 0x20400, flags))
    index = struct.pack(">5I", 2, 0, 28, 5, 28 + len(directory))
    rights = blob(0xFADE7171, plistlib.dumps(dict(entitlements)))
    signature = blob(0xFADE0CC0, index + directory + rights)
    commands = struct.pack("<2I16x4I", 0x1B, 24, 0x1D, 16, 72, len(signature))
    return struct.pack("<8I", 0xFEEDFACF, *cpu, 2, 2, len(commands), 0, 0) + commands + signature


def universal(*slices):
    header, offset = struct.pack(">2I", 0xCAFEBABE, len(slices)), 8 + 20 * len(slices)
    for each in slices:
        header += struct.pack(">5I", *struct.unpack_from("<2I", each, 4), offset, len(each), 0)
        offset += len(each)
    return header + b"".join(slices)


@pytest.fixture
def run(tmp_path):
    command = copy(BUILD / "as-on-a-mac/vramgov", tmp_path / "my tools/vramgov")
    executable(command.with_name("libvramgov.dylib"), universal(mach_o(X86_64), mach_o(ARM64)))
    return functools.partial(vramgov, "run", command=command, cwd=tmp_path)


@pytest.fixture
def python(tmp_path):
    return copy(BYSTANDER, tmp_path / "bin/python3")


def test_it_inserts_the_dylib(run, python, tmp_path):
    seen = seen_by_bystander(run(python, DYLD_INSERT_LIBRARIES="/a b.dylib"))[1]
    assert seen["DYLD_INSERT_LIBRARIES"] == f"{tmp_path}/my tools/libvramgov.dylib:/a b.dylib"
    assert "LD_PRELOAD" not in seen


def test_host_is_refused(run):
    assert "--host is for Linux only" in run("--host", "true", status=2).stderr


@pytest.mark.parametrize(
    ("head", "before"),
    [
        ("#!{python}", []),
        ("#! {python} -u  -X dev ", ["-u", "-X", "dev"]),
        ("#!/usr/bin/env python3", []),
        ("#!/usr/bin/env python3 -u", ["-u"]),
        ("#!/usr/bin/env -S python3 -u", ["-u"]),
        ("#!/usr/bin/env -Spython3 -u", ["-u"]),
        ("#!/usr/bin/env shim -q", ["-I", "{bin}/shim", "-q"]),
        ("#!/bin/sh\n'''exec' \"{python}\" \"$0\" \"$@\"\n' '''", []),
        ("#!/bin/sh\n'''exec' {python} \"$0\" \"$@\"\n' '''", []),
    ],
)
def test_it_starts_the_interpreter_itself(run, python, tmp_path, head, before):
    """Had env run, the interpreter would have been called by its bare name."""
    executable(python.with_name("shim"), "#!/usr/bin/env python3 -I\n")
    executable(tmp_path / "serve", head.format(python=python) + "\n")
    done = run("./serve", "a b", PATH=python.parent)
    before = [word.format(bin=python.parent) for word in before]
    assert seen_by_bystander(done)[0] == [str(python), *before, "./serve", "a b"]
    assert done.stderr == ""


def test_it_makes_the_assignments_of_env(run, python):
    done = run("/usr/bin/env", "A=1", f"PATH={python.parent}", "python3", "x")
    arguments, seen = seen_by_bystander(done)
    assert (arguments, seen["A"], done.stderr) == ([str(python), "x"], "1", "")


@pytest.mark.parametrize("head", ["#!/bin/sh", "#!/usr/bin/env sh", "#!/usr/bin/env -S 'sh' -e"])
def test_a_protected_interpreter_gets_a_warning(run, tmp_path, head):
    done = run(executable(tmp_path / "serve", f"{head}\necho started\n"), PATH="/usr/bin:/bin")
    assert "is under System Integrity Protection" in done.stderr
    assert done.stdout == "started\n"


def test_a_link_to_a_protected_program_gets_a_warning(run, tmp_path):
    (tmp_path / "python").symlink_to("/bin/true")
    assert "System Integrity Protection" in run("./python").stderr


@pytest.mark.parametrize(
    ("content", "warning"),
    [
        (mach_o(ARM64), None),
        (universal(mach_o(X86_64), mach_o(ARM64E)), None),
        (mach_o(ARM64, HARDENED, {VARIABLES: True, VALIDATION: True}), None),
        (mach_o(ARM64, HARDENED), "hardened runtime"),
        (mach_o(ARM64, HARDENED, {VARIABLES: True}), "hardened runtime"),
        (mach_o(ARM64, HARDENED, {VARIABLES: False, VALIDATION: True}), "hardened runtime"),
        (universal(mach_o(X86_64), mach_o(ARM64, HARDENED)), "hardened runtime"),
        (mach_o(ARM64E), "is built for arm64e, and the library for x86-64 and arm64"),
    ],
    ids=range(8),
)
def test_a_program_that_dyld_would_refuse_gets_a_warning(run, tmp_path, content, warning):
    stderr = run(executable(tmp_path / "it", content), status=126).stderr
    assert warning in stderr if warning else "warning" not in stderr


@pytest.mark.parametrize("is_elf", [False, True])
def test_a_damaged_program_is_read_safely(run, tmp_path, is_elf):
    elf = bytearray(STATIC.read_bytes())
    elf[16] = 0  # with no type, it never starts
    whole = elf if is_elf else universal(mach_o(ARM64, HARDENED))
    generator = random.Random(1)
    for _ in range(40):
        content = bytearray(whole)
        for _ in range(8):
            content[generator.randrange(20, 140)] = generator.choice([0, 0xFF, 0x7F])
        size = generator.choice([len(content), generator.randrange(20, 200)])
        run(executable(tmp_path / "it", bytes(content[:size])), status=126)
