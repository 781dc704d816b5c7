/* Two things that PyTorch does on Metal. */
#include <stdlib.h>

#include "tests/sim/metal/message.h"

id MTLCopyAllDevices(void);

/* Its allocator asks for a device, and then reads a variable whose default is 1.4. */
double low_watermark_ratio(void) {
    const char *ratio = MTLCopyAllDevices() ? getenv("PYTORCH_MPS_LOW_WATERMARK_RATIO") : NULL;
    return ratio ? strtod(ratio, NULL) : 1.4;
}

id wrap_for_copy(id device, uintptr_t address, uintptr_t size) {
    return (id)SEND(device, "newBufferWithBytesNoCopy:length:options:deallocator:", address, size);
}
