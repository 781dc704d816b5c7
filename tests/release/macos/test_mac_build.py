"""As much of a Mac's own build as runs on Linux, and the workflow that runs the rest."""

import hashlib
import re
import subprocess
import tarfile

import pytest
from launch import DEPS, ROOT, launch
from test_dylib import needs_conda_forge

WORKFLOW = ROOT / ".github/workflows/test.yml"


def make(*words):
    return launch("make", *words, cwd=ROOT, preload=None, MAKEFLAGS="").stdout


def test_on_a_mac_make_would_build_three_slices_and_sign_them():
    recipe = make("--dry-run", "--always-make", "SYSTEM=Darwin", "all", "demo", "test", "test-mlx")
    assert "-arch arm64 -arch arm64e -arch x86_64" in recipe
    assert "codesign --force --sign -" in recipe
    assert not re.search(r"/cuda|linux|/sim/", recipe)


def test_a_macs_rules_build_a_unit_test_on_cmockas_source(tmp_path):
    program = tmp_path / "tests/text_test"
    on_linux = "CFLAGS=-O0", "OS_SOURCES=$(wildcard os/linux*.c)"
    make("SYSTEM=Darwin", f"BUILD={tmp_path}", *on_linux, program)
    assert "[       OK ]" in launch(program, preload=None).stdout


@pytest.mark.parametrize(
    ("name", "library"), [("metal/os_layer", b"libc++.1"), ("tests/lock_test", b"libSystem.B")]
)
def test_a_macs_rules_link_its_tests(tmp_path, name, library):
    compiler = f"{DEPS}/zig/packages/ziglang/zig cc -target aarch64-macos.13.0 -L make/stubs"
    program = tmp_path / name
    make("SYSTEM=Darwin", f"BUILD={tmp_path}", "CFLAGS=-O2", f"CC={compiler}", program)
    assert b"/usr/lib/%s.dylib" % library in program.read_bytes()


def test_without_apt_uthash_is_unpacked_into_the_cache(deps, tmp_path, monkeypatch):
    tools = tmp_path / "bin"
    tools.mkdir()
    for name in "curl", "tar", "gzip":
        (tools / name).symlink_to(deps.shutil.which(name))
    monkeypatch.setenv("PATH", str(tools))
    deps.SYSTEM_HEADERS = tools
    headers = deps.uthash()
    assert all(path.is_relative_to(deps.CACHE) and path.is_file() for path in headers.values())
    assert "#define UTHASH_VERSION 2.3.0" in headers["uthash.h"].read_text()


def test_a_source_is_taken_from_the_second_pool_and_only_with_its_hash(deps, tmp_path):
    archive = tmp_path / "it.tar"
    with tarfile.open(archive, "w") as tar:
        tar.add(ROOT / "LICENSE", "it/LICENSE")
    deps.DEBIAN_POOLS = (tmp_path / "gone").as_uri(), tmp_path.as_uri()
    deps.SOURCES["it"] = archive.name, "0" * 64
    with pytest.raises(SystemExit, match="does not have the SHA-256"):
        deps.source("it")
    assert not list(deps.CACHE.rglob("LICENSE"))
    deps.SOURCES["it"] = archive.name, hashlib.sha256(archive.read_bytes()).hexdigest()
    assert (deps.source("it") / "LICENSE").is_file()


@needs_conda_forge
def test_actionlint_accepts_the_workflow():
    launch(DEPS / "actionlint/prefix/bin/actionlint", WORKFLOW, cwd=ROOT, preload=None)


@pytest.mark.parametrize(("job", "system"), [("ubuntu", "Linux"), ("macos", "Darwin")])
def test_make_has_the_targets_that_the_workflow_names(job, system):
    steps = re.search(rf"^  {job}:\n((?:    .*\n|\n)*)", WORKFLOW.read_text(), re.M)[1]
    targets = re.findall(r"run: make (?:-\S+ )*([a-z-]+)", steps)
    assert "test" in targets
    rules = subprocess.run(
        ["make", "--print-data-base", "--question", f"SYSTEM={system}", "clean"],
        cwd=ROOT,
        capture_output=True,
        text=True,
        check=False,
    ).stdout
    assert [each for each in targets if not re.search(rf"^{each}:", rules, re.M)] == []
