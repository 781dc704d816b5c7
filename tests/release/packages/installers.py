"""Each way to install vramgov, into an empty folder. The command then is in `prefix`/bin."""

import os
import platform
import re
import shutil
import sys

import pytest
from launch import BUILD, ROOT, launch

DIST = BUILD / "dist"
VERSION = re.search(r'VRAMGOV_VERSION "(.*)"', (ROOT / "base/version.h").read_text())[1]
TARBALL = DIST / f"vramgov-{VERSION}-linux-{platform.machine()}.tar.gz"
WHEEL = DIST / f"vramgov-{VERSION}-py3-none-manylinux_2_28_{platform.machine()}.whl"
BINARIES = "bin/vramgov", "lib/vramgov/libvramgov.so", "lib/vramgov/libvramgov-host.so"


def tool(*command, **options):
    """Runs with nothing of the test run's own: no preload, simulator, modules or make flags."""
    if not shutil.which(command[0]):
        pytest.skip(f"needs {command[0]}")
    clean = {"preload": None, "driver": None, "PYTHONPATH": "", "MAKEFLAGS": "", "MAKELEVEL": ""}
    return launch(*command, **{**clean, "timeout": 600, **options})


def make(*arguments, **options):
    return tool("make", "-C", ROOT, f"BUILD={os.path.relpath(BUILD, ROOT)}", *arguments, **options)


def everything_in(folder):
    return {str(path.relative_to(folder)) for path in folder.rglob("*")}


class MakeInstall:
    def __init__(self, folder):
        self.prefix = folder / "prefix"

    def install(self):
        make("install", f"PREFIX={self.prefix}")

    def uninstall(self):
        make("uninstall", f"PREFIX={self.prefix}")


class Tarball:
    def __init__(self, folder):
        self.prefix = folder

    def install(self):
        tool("tar", "-xzf", TARBALL, "-C", self.prefix, "--strip-components=1")


class Deb:
    """In a root of its own, whose only package is the oldest C library that is promised."""

    def __init__(self, folder):
        self.root, self.prefix = folder, folder / "usr"
        machine = tool("dpkg", "--print-architecture").stdout.strip()
        self.package = DIST / f"vramgov_{VERSION}_{machine}.deb"
        for name in "updates", "info":
            (folder / "var/lib/dpkg" / name).mkdir(parents=True)
        (folder / "var/lib/dpkg/status").write_text(
            "Package: libc6\nStatus: install ok installed\nVersion: 2.28-10\n"
            f"Architecture: {machine}\n"
        )

    def dpkg(self, *arguments):
        # Container images tell dpkg to leave out the manual.
        options = "--force-not-root", "--force-bad-path", "--log=/dev/null", "--path-include=*"
        tool("dpkg", f"--root={self.root}", *options, *arguments)

    def install(self):
        self.dpkg("--install", self.package)

    def uninstall(self):
        self.dpkg("--purge", "vramgov")


class Wheel:
    def __init__(self, folder):
        self.prefix = folder / "venv"
        self.source = "--no-index", WHEEL
        tool(sys.executable, "-m", "venv", self.prefix)

    def pip(self, *arguments):
        tool(self.prefix / "bin/pip", "--disable-pip-version-check", *arguments, cwd=self.prefix)

    def install(self):
        self.pip("install", "--force-reinstall", *self.source)

    def uninstall(self):
        self.pip("uninstall", "--yes", "vramgov")


class GitUrl(Wheel):
    """From a new repository of the working tree, so that uncommitted changes are tested too."""

    def __init__(self, folder):
        super().__init__(folder)
        repository = folder / "vramgov.git"
        tool("git", "init", "--bare", repository)
        git = "git", f"--git-dir={repository}", f"--work-tree={ROOT}"
        tool(*git, "add", "--all", cwd=ROOT)
        anyone = "-c", "user.name=test", "-c", "user.email=", "-c", "commit.gpgsign=false"
        tool(*git, *anyone, "commit", "--message=The working tree", cwd=ROOT)
        self.source = (f"git+file://{repository}",)
