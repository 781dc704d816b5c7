"""Virtual memory that a test moves between the device and the host by itself."""

import gpu
import virtual
from gpu import call
from simulator import MIB

DEVICE, HOST = "device", "host"


def location_of(place):
    return gpu.ON_DEVICE_0 if place == DEVICE else virtual.host()


class Remappable:
    """A zeroed range. The mapping holds the only reference to its memory."""

    def __init__(self, place, size=2 * MIB):
        self.size = size
        self.address = virtual.block(size, location_of(place))
        call("cuMemsetD8_v2", self.address, 0, size)
        call("cuStreamSynchronize", 0)

    def move_to(self, place):
        """Waits for the legacy stream, and so for no non-blocking one."""
        call("cuStreamSynchronize", 0)
        virtual.move(self.address, self.size, location_of(place))
