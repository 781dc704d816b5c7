#include "shim/cuda/recency/layouts.h"

#include <pthread.h>

#include "policy/array.h"
#include "shim/cuda/driver.h"

/* Never held across a driver call. */
static pthread_rwlock_t lock = PTHREAD_RWLOCK_INITIALIZER;
static struct layout *layouts;

static struct layout *find(void *kernel) {
    struct layout *layout;
    HASH_FIND_PTR(layouts, &kernel, layout);
    return layout;
}

static void discard(struct layout *layout) {
    free(layout->parameters);
    free(layout);
}

/* Nothing gives the count, so this asks until the index is refused. */
static bool read_as(struct layout *layout, bool is_function) {
    for (size_t capacity = 0;; layout->count++) {
        struct parameter found = {0};
        CUresult result = is_function ? DRIVER_CALL(cuFuncGetParamInfo, layout->kernel,
                                                    layout->count, &found.offset, &found.size)
                                      : DRIVER_CALL(cuKernelGetParamInfo, layout->kernel,
                                                    layout->count, &found.offset, &found.size);
        if (result != CUDA_SUCCESS)
            return result == CUDA_ERROR_INVALID_VALUE || result == CUDA_ERROR_NOT_SUPPORTED;
        struct parameter *parameters =
            array_with_room(layout->parameters, sizeof found, layout->count, &capacity);
        if (!parameters)
            return false;
        layout->parameters = parameters;
        parameters[layout->count] = found;
    }
}

/* Nor does anything tell the two kinds of handle apart. */
static bool read_layout(struct layout *layout) {
    bool is_whole = read_as(layout, true);
    return layout->count > 0 ? is_whole : read_as(layout, false) || is_whole;
}

static void learn(void *kernel) {
    struct layout *layout = calloc(1, sizeof *layout);
    if (!layout)
        return;
    layout->kernel = kernel;
    bool is_whole = read_layout(layout);
    pthread_rwlock_wrlock(&lock);
    if (is_whole && !find(kernel))
        HASH_ADD_PTR(layouts, kernel, layout);
    if (!layout->hh.tbl)
        discard(layout);
    pthread_rwlock_unlock(&lock);
}

const struct layout *layouts_lock(void *kernel) {
    pthread_rwlock_rdlock(&lock);
    const struct layout *layout = find(kernel);
    if (layout)
        return layout;
    pthread_rwlock_unlock(&lock);
    learn(kernel);
    pthread_rwlock_rdlock(&lock);
    return find(kernel);
}

void layouts_unlock(void) {
    pthread_rwlock_unlock(&lock);
}

void layouts_forget_all(void) {
    pthread_rwlock_wrlock(&lock);
    struct layout *layout = layouts;
    HASH_CLEAR(hh, layouts);
    pthread_rwlock_unlock(&lock);
    for (struct layout *next; layout; layout = next) {
        next = layout->hh.next;
        discard(layout);
    }
}
