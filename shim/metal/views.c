#include "shim/metal/views.h"

#include <pthread.h>
#include <stdlib.h>

#include "policy/hash.h"

struct view {
    id buffer;
    struct device *device;
    struct range range;
    UT_hash_handle hh;
};

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static struct view *views;

struct view *views_begin(struct device *device, struct range range, uint64_t *new_bytes) {
    struct view *view = malloc(sizeof *view);
    pthread_mutex_lock(&lock);
    bool added = view && ranges_add(&device->viewed, range, new_bytes);
    pthread_mutex_unlock(&lock);
    if (!added) {
        free(view);
        return NULL;
    }
    *view = (struct view){.device = device, .range = range};
    return view;
}

static void discard(struct view *view) {
    devices_refund(view->device, ranges_remove(&view->device->viewed, view->range));
    free(view);
}

void views_finish(struct view *view, id buffer) {
    view->buffer = buffer;
    pthread_mutex_lock(&lock);
    if (buffer)
        HASH_ADD_PTR(views, buffer, view);
    if (!view->hh.tbl)
        discard(view);
    pthread_mutex_unlock(&lock);
}

void views_end(id buffer) {
    struct view *view;
    pthread_mutex_lock(&lock);
    HASH_FIND_PTR(views, &buffer, view);
    if (view) {
        HASH_DEL(views, view);
        discard(view);
    }
    pthread_mutex_unlock(&lock);
}
