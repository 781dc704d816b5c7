"""Lays out zig's headers and link stubs for an old glibc as a sysroot for the machine's compiler.

    sysroot.py ZIG GLIBC_VERSION FOLDER

zig does not build the release itself, because it refuses the host library's --dynamic-list. This
way the release also comes from the compiler that the tests have seen.
"""

from __future__ import annotations

import os
import platform
import re
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

LIBRARIES = "libdl.so.2", "libm.so.6", "libpthread.so.0", "librt.so.1"
C_LIBRARY = "libc.so.6", "libc_nonshared.a", "libld.so.2"
START_FILE = "Scrt1.o"


def copy_headers(zig: Path, target: str, include: Path, env: dict[str, str]) -> None:
    """`zig libc -includes` lists the same folders, but takes minutes to compile itself."""
    ask = [str(zig), "cc", "-target", target, "-E", "-v", "-xc", os.devnull]
    search_path = subprocess.run(ask, env=env, capture_output=True, text=True, check=True).stderr
    for folder in reversed(re.findall(r"^ (?!\")(.*/libc/include/[\w-]+)$", search_path, re.M)):
        shutil.copytree(folder, include, dirs_exist_ok=True)


def copy_stubs(zig: Path, target: str, lib: Path, env: dict[str, str]) -> None:
    """zig makes them in its cache when it first links a program."""
    cache = Path(env["ZIG_GLOBAL_CACHE_DIR"])
    (cache / "empty.c").write_text("int main(void) { return 0; }\n")
    link = [str(zig), "cc", "-target", target, "-O2", "-s", "-fPIE", "-pie", "empty.c"]
    subprocess.run(link, cwd=cache, env=env, check=True)
    lib.mkdir()
    for name in (*LIBRARIES, *C_LIBRARY, START_FILE):
        shutil.copy(next(cache.rglob(name)), lib)
    for name in LIBRARIES:
        (lib / name).with_suffix("").symlink_to(name)
    libc, nonshared, loader = C_LIBRARY
    (lib / "libc.so").write_text(f"GROUP({libc} {nonshared} AS_NEEDED({loader}))\n")


def main() -> None:
    if len(sys.argv) != 4:
        sys.exit(__doc__)
    zig, glibc, folder = Path(sys.argv[1]).resolve(), sys.argv[2], Path(sys.argv[3])
    target = f"{platform.machine()}-linux-gnu.{glibc}"
    shutil.rmtree(folder, ignore_errors=True)
    with tempfile.TemporaryDirectory() as cache:
        env = {**os.environ, "ZIG_GLOBAL_CACHE_DIR": cache, "ZIG_LOCAL_CACHE_DIR": cache}
        copy_headers(zig, target, folder / "usr/include", env)
        copy_stubs(zig, target, folder / "usr/lib", env)


if __name__ == "__main__":
    main()
