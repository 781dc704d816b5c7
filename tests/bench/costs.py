"""The workloads' setups, and what can be counted in them without a clock."""

from typing import NamedTuple

from launch import launch, program

MIB = 2**20

# No block is real, so the card and the ceiling can be out of every workload's reach.
COMMON = {"driver": program("quick"), "CUDASIM_MEMORY": "512G", "VRAMGOV_CACHE_LIMIT": "off"}
NO_PRELOAD = {"preload": None}
FOR_PAIRS = {
    "Defaults": {"VRAMGOV_CACHE_LIMIT": ""},
    "Cache on": {},
    "Cache off": {"VRAMGOV_REUSE": "off"},
    "Limit, cache on": {"VRAMGOV_LIMIT": "500G"},
    "Limit, cache off": {"VRAMGOV_LIMIT": "500G", "VRAMGOV_REUSE": "off"},
}
FOR_LAUNCHES = {"Spill off": {}, "Spill on": {"VRAMGOV_RESIDENT_LIMIT": "1G"}}


class Counts(NamedTuple):
    system_calls: int
    host_allocations: int
    host_bytes: int


def count(words, setup):
    done = launch(program("bench/counting"), *words, **COMMON | setup)
    return Counts(*map(int, done.stdout.split()))


def count_pairs(live, setup):
    """The bytes are those that vramgov takes for each block."""
    words = "random", live, 2 * MIB
    counts, bare = count(words, setup), count(words, NO_PRELOAD)
    return counts._replace(host_bytes=round((counts.host_bytes - bare.host_bytes) / live))
