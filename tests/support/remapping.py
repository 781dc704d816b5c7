"""Virtual memory that a test moves between the device and the host by itself."""

import gpu
from gpu import call, new
from simulator import MIB

DEVICE, HOST = gpu.ON_DEVICE_0, gpu.ON_HOST_NODE_0
READ_AND_WRITE = 3


class Remappable:
    """A zeroed range. The mapping holds the only reference to its memory."""

    def __init__(self, place, size=2 * MIB):
        self.size = size
        self.address = new("cuMemAddressReserve", size, 0, 0, 0)
        call("cuMemRelease", self.back(self.address, self.create(place)))
        call("cuMemsetD8_v2", self.address, 0, size)
        call("cuStreamSynchronize", 0)

    def create(self, place):
        return new("cuMemCreate", self.size, gpu.ints(1, 0, *place), 0)

    def back(self, address, handle):
        call("cuMemMap", address, self.size, 0, handle, 0)
        call("cuMemSetAccess", address, self.size, gpu.ints(*DEVICE, READ_AND_WRITE), 1)
        return handle

    def move_to(self, place):
        """Waits for the legacy stream, and so for no non-blocking one."""
        scratch = new("cuMemAddressReserve", self.size, 0, 0, 0)
        handle = self.back(scratch, self.create(place))
        call("cuMemcpyAsync", scratch, self.address, self.size, 0)
        call("cuStreamSynchronize", 0)
        for address in scratch, self.address:
            call("cuMemUnmap", address, self.size)
        call("cuMemRelease", self.back(self.address, handle))
        call("cuMemAddressFree", scratch, self.size)
