/* No-copy buffers, which are views of the program's own memory. llama.cpp's views of one model
 * overlap, so a device is charged for their union. */

#include "base/ranges.h"
#include "base/table.h"
#include "os/lock.h"
#include "policy/lru.h"
#include "shim/backends/metal/metal.h"
#include "shim/core/device.h"
#include "shim/core/events.h"
#include "shim/core/quota.h"

struct record {
    struct table_entry entry; /* the key is the buffer */
    struct view view;
};

static struct table views; /* guarded by LOCK_BACKEND_RECORDS */

bool views_begin(struct view *view) {
    lock_take(LOCK_BACKEND_RECORDS);
    bool is_added = ranges_add(&view->device->viewed, view->range, &view->new_bytes);
    lock_release(LOCK_BACKEND_RECORDS);
    return is_added;
}

/* Removes the view's range, and refunds what only it covered. `uncharged_bytes` of that were never
 * charged. */
static void uncover(struct view view, uint64_t uncharged_bytes) {
    uint64_t uncovered_bytes = ranges_remove(&view.device->viewed, view.range);
    quota_restate(device_quota(view.device->index), USE_PLAIN, &uncovered_bytes, uncharged_bytes);
}

static void emit(enum event_kind kind, struct view view) {
    event_emit((struct event){kind, view.device->index, USE_PLAIN, view.range.start,
                              view.range.end - view.range.start});
}

void views_finish(struct view view, id buffer) {
    lock_take(LOCK_BACKEND_RECORDS);
    struct record *record = buffer ? table_add(&views, (uintptr_t)buffer, sizeof *record) : NULL;
    if (record) {
        record->view = view;
        quota_charge(device_quota(view.device->index), USE_PLAIN, view.new_bytes);
        emit(EVENT_ALLOCATE, view);
    } else {
        uncover(view, view.new_bytes);
    }
    lock_release(LOCK_BACKEND_RECORDS);
}

void views_end(id buffer) {
    lock_take(LOCK_BACKEND_RECORDS);
    struct record *record = table_find(&views, (uintptr_t)buffer);
    if (record) {
        emit(EVENT_FREE, record->view);
        uncover(record->view, 0);
        table_remove(&views, record);
    }
    lock_release(LOCK_BACKEND_RECORDS);
}
