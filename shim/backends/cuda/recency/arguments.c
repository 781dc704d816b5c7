/* Finds the addresses that a launch or a copy names. Call the uses_ functions only for work that
 * the driver has accepted, so that the arguments are safe to read. */
#include <stdlib.h>
#include <string.h>

#include "base/array.h"
#include "base/compiler.h"
#include "base/table.h"
#include "config/settings.h"
#include "os/lock.h"
#include "shim/backends/cuda/driver/api.h"
#include "shim/backends/cuda/recency/recency.h"
#include "shim/core/governor.h"
#include "shim/runtime/config.h"
#include "shim/runtime/process.h"

/* Where a kernel's parameters can hold a pointer. The driver is asked once for each kernel. */
struct layout {
    struct table_entry entry; /* the key is the kernel */
    size_t count;
    /* The aligned words, any of which may be a pointer. */
    struct word {
        uint32_t parameter, offset_in_it;
    } * words;
};

struct reading {
    struct layout layout;
    size_t capacity;
    uint32_t parameters;
};

/* Guarded by LOCK_BACKEND_RECORDS. */
static struct table layouts;

/* Layouts. */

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

/* The driver does not give the number of parameters, so this asks until an index is refused. */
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

/* A CUfunction cannot be told from a CUkernel, so both queries are tried. */
static bool read_layout(struct reading *reading, void *kernel) {
    bool is_whole = read_as(reading, kernel, true);
    return reading->parameters > 0 ? is_whole : read_as(reading, kernel, false) || is_whole;
}

/* Entered and left with the lock, which it drops to call the driver. */
COLD static const struct layout *learn(void *kernel) {
    lock_release(LOCK_BACKEND_RECORDS);
    struct reading reading = {0};
    bool is_whole = read_layout(&reading, kernel);
    lock_take(LOCK_BACKEND_RECORDS);
    struct layout *layout = table_find(&layouts, (uintptr_t)kernel);
    if (!layout && is_whole && (layout = table_add(&layouts, (uintptr_t)kernel, sizeof *layout)))
        *layout = (struct layout){layout->entry, reading.layout.count, reading.layout.words};
    else
        free(reading.layout.words);
    return layout;
}

void layouts_forget_all(void) {
    lock_take(LOCK_BACKEND_RECORDS);
    TABLE_FOR_EACH(&layouts, struct layout, layout) {
        free(layout->words);
        table_remove(&layouts, layout);
    }
    lock_release(LOCK_BACKEND_RECORDS);
}

/* Uses. */

bool uses_are_wanted(void) {
    return config_wants_spill() ||
           (config_at_start()->keep_alive_ns && config()->mode == MODE_ENFORCE);
}

HOT NOINLINE const struct uses *uses_begin(void) {
    static _Thread_local struct uses now;
    if (LIKELY(!uses_are_wanted()))
        return NULL;
    governor_note_submission();
    if (!access_any_watched() || !process_is_governed())
        return NULL;
    now.now_ns = access_now_ns();
    return &now;
}

void uses_of_address(const struct uses *uses, CUdeviceptr address) {
    if (!uses || address == 0)
        return;
    if (LIKELY(!uses->take))
        access_note(address, uses->now_ns);
    else if (access_is_watched(address))
        uses->take(uses, address);
}

void uses_of_copy(const struct uses *uses, CUdeviceptr to, CUdeviceptr from) {
    uses_of_address(uses, from);
    uses_of_address(uses, to);
}

void uses_of_copies(const struct uses *uses, const CUdeviceptr *to, const CUdeviceptr *from,
                    size_t count) {
    for (size_t i = 0; uses && i < count; i++)
        uses_of_copy(uses, to[i], from[i]);
}

static CUdeviceptr word_at(const void *bytes, size_t offset) {
    CUdeviceptr word;
    memcpy(&word, (const char *)bytes + offset, sizeof word);
    return word;
}

static void uses_of_buffer(const struct uses *uses, void **extra) {
    const void *buffer = NULL;
    const size_t *size = NULL;
    for (; extra[0] != CU_LAUNCH_PARAM_END; extra += 2) {
        if (extra[0] == CU_LAUNCH_PARAM_BUFFER_POINTER)
            buffer = extra[1];
        else if (extra[0] == CU_LAUNCH_PARAM_BUFFER_SIZE)
            size = extra[1];
    }
    for (size_t at = 0; buffer && size && at + sizeof(CUdeviceptr) <= *size;
         at += sizeof(CUdeviceptr))
        uses_of_address(uses, word_at(buffer, at));
}

HOT NOINLINE static void uses_of_layout(const struct uses *uses, const struct layout *layout,
                                        void **parameters) {
    const struct word *word = layout->words;
    for (size_t left = layout->count; left > 0; left--, word++)
        uses_of_address(uses, word_at(parameters[word->parameter], word->offset_in_it));
}

void uses_of_launch(const struct uses *uses, void *kernel, void **parameters, void **extra) {
    if (!uses)
        return;
    if (!parameters) {
        if (extra)
            uses_of_buffer(uses, extra);
        return;
    }
    lock_take(LOCK_BACKEND_RECORDS);
    const struct layout *layout = table_find(&layouts, (uintptr_t)kernel);
    if (UNLIKELY(!layout))
        layout = learn(kernel);
    if (layout)
        uses_of_layout(uses, layout, parameters);
    lock_release(LOCK_BACKEND_RECORDS);
}

void uses_of_launches(const struct uses *uses, const CUDA_LAUNCH_PARAMS *launches, unsigned count) {
    for (unsigned i = 0; uses && i < count; i++)
        uses_of_launch(uses, launches[i].function, launches[i].kernelParams, NULL);
}

void uses_of_batch(const struct uses *uses, const CUDA_MEMCPY3D_BATCH_OP *copies, size_t count) {
    for (size_t i = 0; uses && i < count; i++) {
        if (copies[i].src.type == CU_MEMCPY_OPERAND_TYPE_POINTER)
            uses_of_address(uses, copies[i].src.op.ptr.ptr);
        if (copies[i].dst.type == CU_MEMCPY_OPERAND_TYPE_POINTER)
            uses_of_address(uses, copies[i].dst.op.ptr.ptr);
    }
}

/* Every kind of operation that names an address has it at the same offset. */
void uses_of_stream_operations(const struct uses *uses, const CUstreamBatchMemOpParams *operations,
                               unsigned count) {
    for (unsigned i = 0; uses && i < count; i++)
        uses_of_address(uses, operations[i].waitValue.address);
}
