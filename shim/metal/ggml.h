/* The places where ggml, which llama.cpp and whisper.cpp run on, would not survive a limit.
 *
 * It wraps its weights and its temporary copies with the same method, so the calling function's
 * name is all that tells them apart. A stripped static build is not recognised. */
#pragma once

#include <stdbool.h>

/* It is copying a tensor to or from the host, and aborts if it gets no buffer. */
bool ggml_is_copying(const void *caller);

/* It is about to subtract the allocated size from the working set, in unsigned arithmetic. */
bool ggml_is_measuring(const void *caller);
