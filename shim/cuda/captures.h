/* Keeps the gate closed while any stream captures. A wait or a free on any thread would ruin the
 * capture, and a ruined capture stays open until it is ended. */
#pragma once

#include <stdbool.h>

#include "shim/cuda/api.h"

/* The hook has closed the gate for the first of these. */
void captures_after_begin(CUstream stream, bool per_thread, CUresult result);
void captures_after_end(CUstream stream, bool per_thread, CUresult result, const CUgraph *graph);

bool captures_is_recording(CUstream stream);

/* A name for the stream that means the same to both variants of a function. */
CUstream captures_explicit_handle(CUstream stream, bool per_thread);

/* Between these, a capture in global mode does not bar this thread from unsafe calls. */
struct excuse {
    bool is_in_force;
    CUstreamCaptureMode previous_mode;
};

struct excuse captures_excuse_thread(bool is_wanted);
void captures_end_excuse(struct excuse excuse);

CUresult captures_destroy_stream(PFN_cuStreamDestroy_v4000 real, CUstream stream);
void captures_forget_context(CUcontext context);
