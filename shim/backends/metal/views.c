/* No-copy buffers, which are views of the program's own memory. llama.cpp's views of one model
 * overlap, so a device is charged for their union. */
#include <pthread.h>
#include <stdlib.h>

#include "base/ranges.h"
#include "policy/budget.h"
#include "shim/backends/metal/metal.h"
#include "shim/core/accounts.h"

struct view {
    id buffer;
    struct metal_device *device;
    struct range range;
    uint64_t new_bytes;
    UT_hash_handle hh;
};

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static struct view *views;

struct view *views_begin(struct metal_device *device, struct range range, uint64_t *new_bytes) {
    struct view *view = malloc(sizeof *view);
    pthread_mutex_lock(&lock);
    bool added = view && ranges_add(&device->viewed, range, new_bytes);
    pthread_mutex_unlock(&lock);
    if (!added) {
        free(view);
        return NULL;
    }
    *view = (struct view){.device = device, .range = range, .new_bytes = *new_bytes};
    return view;
}

/* `uncharged_bytes` is what the view was still to be charged. */
static void discard(struct view *view, uint64_t uncharged_bytes) {
    uint64_t uncovered_bytes = ranges_remove(&view->device->viewed, view->range);
    accounts_restate(view->device->account, USE_PLAIN, &uncovered_bytes, uncharged_bytes);
    free(view);
}

void views_finish(struct view *view, id buffer) {
    view->buffer = buffer;
    pthread_mutex_lock(&lock);
    if (buffer)
        HASH_ADD_PTR(views, buffer, view);
    if (view->hh.tbl)
        accounts_charge(view->device->account, USE_PLAIN, view->new_bytes);
    else
        discard(view, view->new_bytes);
    pthread_mutex_unlock(&lock);
}

void views_end(id buffer) {
    struct view *view;
    pthread_mutex_lock(&lock);
    HASH_FIND_PTR(views, &buffer, view);
    if (view) {
        HASH_DEL(views, view);
        discard(view, 0);
    }
    pthread_mutex_unlock(&lock);
}
