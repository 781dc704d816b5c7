/* A move drains only the context that owns the block. */
#include "shim/backends/cuda/driver/driver.h"

CUresult __real_contexts_list(struct context_list *list);

CUresult __wrap_contexts_list(struct context_list *list) {
    if (!submit_gate_is_inside())
        return __real_contexts_list(list);
    list->items[0] = contexts_current();
    list->count = 1;
    return CUDA_SUCCESS;
}
