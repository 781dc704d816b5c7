/* What PyTorch's MPS allocator does when it starts: it asks for a device, then reads a variable. */
#include <objc/runtime.h>
#include <stdlib.h>

id MTLCopyAllDevices(void);

/* 1.4 is PyTorch's default. */
double low_watermark_ratio(void) {
    const char *ratio = MTLCopyAllDevices() ? getenv("PYTORCH_MPS_LOW_WATERMARK_RATIO") : NULL;
    return ratio ? strtod(ratio, NULL) : 1.4;
}
