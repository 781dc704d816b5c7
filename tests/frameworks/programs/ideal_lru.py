"""What an exact LRU would do, for comparison."""

from collections import OrderedDict

from simulator import MIB


def replay(requests, capacity):
    """Each request is a list of (name, bytes). An item is born on the device. Returns the MiB that
    requests found spilled, and the MiB moved in both directions."""
    resident, seen, missed, evicted = OrderedDict(), set(), 0, 0
    for request in requests:
        for name, size in request:
            missed += size if name in seen and name not in resident else 0
            seen.add(name)
            resident[name] = size
            resident.move_to_end(name)
        while sum(resident.values()) > capacity:
            evicted += resident.popitem(last=False)[1]
    return {"missed": missed / MIB, "moved": (missed + evicted) / MIB}
