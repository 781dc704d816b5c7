/* The CUDA back end as the core sees it, and the call that most hooks share. */
#pragma once

#include "shim/cuda/api.h"
#include "shim/governor.h"

extern const struct backend CUDA_BACKEND;

/* Makes a driver call that has no effect when it runs out of memory, and repeats it for as long as
 * vramgov can give memory back. A success counts as work. */
#define CALL_WITH_RELIEF(result, call)                                                             \
    do {                                                                                           \
        struct relief relief = governor_begin_relief();                                            \
        do                                                                                         \
            (result) = (call);                                                                     \
        while ((result) == CUDA_ERROR_OUT_OF_MEMORY && governor_relieve(&relief));                 \
        governor_end_relief(relief);                                                               \
        if ((result) == CUDA_SUCCESS)                                                              \
            governor_note_work(&CUDA_BACKEND);                                                     \
    } while (0)
