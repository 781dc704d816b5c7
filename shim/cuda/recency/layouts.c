#include "shim/cuda/recency/layouts.h"

#include "policy/array.h"
#include "policy/hints.h"
#include "shim/cuda/driver.h"
#include "shim/latch.h"

static struct latch latch;
static struct table layouts;

struct reading {
    struct layout layout;
    size_t capacity;
    uint32_t parameters;
};

static bool add_words(struct reading *reading, size_t offset, size_t size) {
    struct layout *layout = &reading->layout;
    for (size_t at = -offset % sizeof(CUdeviceptr); at + sizeof(CUdeviceptr) <= size;
         at += sizeof(CUdeviceptr)) {
        struct word *words =
            array_with_room(layout->words, sizeof *words, layout->count, &reading->capacity);
        if (!words)
            return false;
        layout->words = words;
        words[layout->count++] = (struct word){reading->parameters, at};
    }
    return true;
}

/* Nothing gives the count, so this asks until the index is refused. */
static bool read_as(struct reading *reading, void *kernel, bool is_function) {
    for (;; reading->parameters++) {
        size_t index = reading->parameters, offset = 0, size = 0;
        CUresult result = is_function
                              ? DRIVER_CALL(cuFuncGetParamInfo, kernel, index, &offset, &size)
                              : DRIVER_CALL(cuKernelGetParamInfo, kernel, index, &offset, &size);
        if (result != CUDA_SUCCESS)
            return result == CUDA_ERROR_INVALID_VALUE || result == CUDA_ERROR_NOT_SUPPORTED;
        if (!add_words(reading, offset, size))
            return false;
    }
}

/* Nor does anything tell the two kinds of handle apart. */
static bool read_layout(struct reading *reading, void *kernel) {
    bool is_whole = read_as(reading, kernel, true);
    return reading->parameters > 0 ? is_whole : read_as(reading, kernel, false) || is_whole;
}

/* Entered and left with the latch, which it drops to call the driver. */
COLD static const struct layout *learn(void *kernel) {
    latch_drop(&latch);
    struct reading reading = {0};
    bool is_whole = read_layout(&reading, kernel);
    latch_take(&latch);
    struct layout *layout = table_find(&layouts, (uintptr_t)kernel);
    if (!layout && is_whole && (layout = table_add(&layouts, (uintptr_t)kernel, sizeof *layout)))
        *layout = (struct layout){layout->entry, reading.layout.count, reading.layout.words};
    else
        free(reading.layout.words);
    return layout;
}

const struct layout *layouts_lock(void *kernel) {
    latch_take(&latch);
    const struct layout *layout = table_find(&layouts, (uintptr_t)kernel);
    return layout ? layout : learn(kernel);
}

void layouts_unlock(void) {
    latch_drop(&latch);
}

void layouts_forget_all(void) {
    latch_take(&latch);
    struct table forgotten = layouts;
    layouts = (struct table){0};
    latch_drop(&latch);
    TABLE_FOR_EACH(&forgotten, struct layout, layout) {
        free(layout->words);
    }
    table_clear(&forgotten);
}
