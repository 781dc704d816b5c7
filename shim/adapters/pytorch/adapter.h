/* What hooks.c tells the adapter. PyTorch holds its allocator's (recursive) lock during both. */
#pragma once

#include "policy/mirror.h"

/* A tensor was allocated or freed on this CUDA device. */
void pytorch_on_report(int device, struct tensor_report report);

/* Nothing in PyTorch's cache fits a request, and it is about to ask the driver. */
void pytorch_on_miss(void);
