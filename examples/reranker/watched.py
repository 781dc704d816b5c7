"""Starts server.py under an allocator, and reads what the kernel says of it. Linux only."""

from __future__ import annotations

import os
import re
import subprocess
import sys
import tempfile
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

SERVER = Path(__file__).with_name("server.py")
# Longer than vramgov's default of 5 s before its idle trim, and than other allocators' decay.
IDLE_SECONDS = 7
# Whatever the shell has set must not decide a measurement.
NOT_INHERITED = "LD_PRELOAD", "VRAMGOV_", "MALLOC_", "MIMALLOC_", "TCMALLOC_", "GLIBC_TUNABLES"


class Allocator(NamedTuple):
    library: Path | None = None
    settings: Mapping[str, str] = {}

    def environment(self) -> dict[str, str]:
        inherited = {n: value for n, value in os.environ.items() if not n.startswith(NOT_INHERITED)}
        preload = {"LD_PRELOAD": str(self.library.resolve())} if self.library else {}
        return {**inherited, **preload, **self.settings}


GLIBC = Allocator()


def vramgov(library: Path, **settings: str) -> Allocator:
    return Allocator(library, settings)


class Watched:
    def __init__(self, pid: int, url: str, log: Path) -> None:
        self.proc = Path(f"/proc/{pid}")
        self.url = url
        self.log = log

    def status_mib(self, field: str) -> float:
        (kib,) = re.findall(rf"^{field}:\s+(\d+) kB", (self.proc / "status").read_text(), re.M)
        return int(kib) / 1024

    def stat_sum(self, *numbers: int) -> int:
        """Fields are numbered as in proc(5). The second, the name, may hold spaces."""
        from_the_third = (self.proc / "stat").read_text().rpartition(")")[2].split()
        return sum(int(from_the_third[number - 3]) for number in numbers)

    def rss_mib(self) -> float:
        return self.status_mib("VmRSS")

    def peak_mib(self) -> float:
        return self.status_mib("VmHWM")

    def reset_peak(self) -> None:
        (self.proc / "clear_refs").write_text("5")

    def page_faults(self) -> int:
        minor, major = 10, 12
        return self.stat_sum(minor, major)

    def cpu_seconds(self) -> float:
        user, system = 14, 15
        return self.stat_sum(user, system) / os.sysconf("SC_CLK_TCK")

    def has_loaded(self, library: Path) -> bool:
        return f" {library.resolve()}\n" in (self.proc / "maps").read_text()

    def complaints(self) -> list[str]:
        """vramgov's and jemalloc's: an allocator that complains may not be working as asked."""
        log = self.log.read_text(errors="replace")
        return re.findall(r"^(?:.*vramgov.*\] (?:warn|error): |<jemalloc>: ).*", log, re.M)


def once_listening(process: subprocess.Popen[str], log: Path) -> Watched:
    for line in process.stdout or ():
        if line.startswith("listening on "):
            return Watched(process.pid, line.split()[-1], log)
    raise RuntimeError(f"the server ended with status {process.wait()}:\n{log.read_text()}")


@contextmanager
def watched_server(options: Sequence[str], allocator: Allocator) -> Iterator[Watched]:
    command = [sys.executable, str(SERVER), "--port", "0", *options]
    env = allocator.environment()
    with (
        tempfile.NamedTemporaryFile() as log,
        subprocess.Popen(command, env=env, stdout=subprocess.PIPE, stderr=log, text=True) as child,
    ):
        try:
            server = once_listening(child, Path(log.name))
            # The loader goes on without a preload that it cannot load.
            if allocator.library and not server.has_loaded(allocator.library):
                raise RuntimeError(f"{allocator.library} was not loaded:\n{server.log.read_text()}")
            yield server
        finally:
            child.kill()
