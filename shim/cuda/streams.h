/* For drivers before CUDA 12.5, which cannot record an event behind a whole context. There a
 * context is known to be idle by asking each of its streams. With newer drivers, this keeps
 * nothing.
 */
#pragma once

#include <stdbool.h>

#include "shim/cuda/api.h"

/* Whether fences have to use this. */
bool streams_are_followed(void);

void streams_note_creation(CUstream stream, unsigned flags);
void streams_before_destruction(CUstream stream);
void streams_forget_context(CUcontext context);

/* The program has streams that cannot be followed. `why` completes "because ...". */
void streams_lose_track(const char *why);

/* CUDA_ERROR_NOT_READY while any of the context's streams has work. No capture may be open. */
CUresult streams_query(CUcontext context);
