"""What a percentage in VRAMGOV_SPILL_LIMIT is of."""

import os

import pytest
from launch import launch, program

RAM = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")


@pytest.mark.parametrize(
    ("groups", "files", "expected"),
    [
        (None, {}, RAM),
        ("0::/a/b", {"a/b/memory.max": "max", "a/memory.max": 5000, "memory.max": 9000}, 5000),
        ("0::/a/b", {"a/b/memory.max": 3000, "a/memory.max": 5000}, 3000),
        ("0::/", {"memory.max": 7000}, 7000),
        ("0::/", {"memory.max": 2**62}, RAM),
        ("3:cpu:/x\n2:memory:/docker/1\n0::/", {"memory/memory.limit_in_bytes": 4000}, 4000),
    ],
)
def test_it_is_the_least_of_ram_and_each_cgroup_above(tmp_path, groups, files, expected):
    contents = {f"sys/fs/cgroup/{name}": text for name, text in files.items()}
    for name, text in (contents | ({"proc/self/cgroup": groups} if groups else {})).items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(f"{text}\n")
    assert int(launch(program("spill/host_memory"), tmp_path, preload=None).stdout) == expected
