/* Memory that is freed in stream order goes back to the driver only when the stream gets there.
 * This knows the contexts that may have such work queued, and waits for them. */
#pragma once

#include <stdint.h>

#include "shim/cuda/api.h"

/* Before the call that queues the work. */
void in_flight_note(CUcontext context);
void in_flight_forget(CUcontext context);

/* What is still charged for such frees, on a device or on ANY_DEVICE. */
uint64_t in_flight_leaving_bytes(int device);

/* Lets the driver know that the host has seen those frees complete, and settles the accounts. Call
 * it only while the GPU is quiesced, when it does not wait. */
void in_flight_await(void);
