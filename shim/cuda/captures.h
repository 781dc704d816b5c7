/* Keeps the gate closed while any stream captures. A wait or a free on any thread would ruin the
 * capture, and a ruined capture stays open until it is ended. */
#pragma once

#include <stdbool.h>

#include "shim/cuda/api.h"

/* If this returns true, captures_after_begin must follow the driver call. */
bool captures_before_begin(void);
void captures_after_begin(CUstream stream, bool per_thread, CUresult result);
void captures_after_end(CUstream stream, bool per_thread, CUresult result);

bool captures_any_open(void);

CUresult captures_destroy_stream(PFN_cuStreamDestroy_v4000 real, CUstream stream);
void captures_forget_context(CUcontext context);
