"""What make install puts where, and what make uninstall takes away."""

import stat

import pytest
from governing import assert_governs_the_gpu
from installers import BINARIES, MakeInstall, everything_in, make, tool
from launch import ROOT

AWKWARD = 'my programs (it\'s "new") & more'


def test_destdir_and_prefix_may_have_any_name(tmp_path):
    place = f"DESTDIR={tmp_path / AWKWARD}", f"PREFIX=/{AWKWARD}"
    make("install", *place)
    assert set(BINARIES) <= everything_in(tmp_path / AWKWARD / AWKWARD)
    make("uninstall", *place)
    assert everything_in(tmp_path) == {AWKWARD}


def test_it_governs_from_a_prefix_with_spaces(tmp_path):
    package = MakeInstall(tmp_path / "my programs")
    package.install()
    assert_governs_the_gpu([package.prefix / "bin/vramgov"], XDG_CACHE_HOME=tmp_path)


def test_the_default_prefix_is_usr_local(tmp_path):
    make("install", f"DESTDIR={tmp_path}")
    assert set(BINARIES) <= everything_in(tmp_path / "usr/local")


def test_uninstall_leaves_exactly_what_is_not_vramgovs(tmp_path):
    package = MakeInstall(tmp_path)
    (package.prefix / "bin").mkdir(parents=True)
    (package.prefix / "share/man/man1").mkdir(parents=True)
    (package.prefix / "share/man/man1/other.1").touch()
    before = everything_in(package.prefix)
    for _ in "install", "upgrade":
        package.install()
    (package.prefix / "lib/vramgov/notes").touch()
    for _ in "uninstall", "with nothing left to do":
        package.uninstall()
        assert everything_in(package.prefix) == before | {"lib", "lib/vramgov", "lib/vramgov/notes"}


def test_everyone_can_use_it_whatever_the_umask(tmp_path):
    prefix = tmp_path / "prefix"
    tool("sh", "-c", 'umask 077 && make -C "$0" install PREFIX="$1"', ROOT, prefix)
    for path in prefix, *prefix.rglob("*"):
        is_entered_or_run = path.is_dir() or path.parent.name == "bin"
        assert stat.S_IMODE(path.stat().st_mode) == (0o755 if is_entered_or_run else 0o644), path


@pytest.mark.parametrize("action", ["install", "uninstall"])
@pytest.mark.parametrize("prefix", ["~/.local", "here", ""])
def test_a_prefix_that_is_not_absolute_is_refused(action, prefix, tmp_path):
    done = make(action, f"DESTDIR={tmp_path}/", f"PREFIX={prefix}", status=2)
    assert f"PREFIX must be an absolute path, and is '{prefix}'" in done.stderr
    assert not everything_in(tmp_path)
