/* The table of memory that is known by a handle, is never cached, and is freed with its context:
 * arrays, pinned host memory and imported memory. */
#include <stdint.h>

#include "base/table.h"
#include "os/lock.h"
#include "policy/lru.h"
#include "shim/backends/cuda/driver/api.h"
#include "shim/backends/cuda/driver/driver.h"
#include "shim/backends/cuda/hooks.h"
#include "shim/core/events.h"
#include "shim/core/quota.h"
#include "shim/runtime/process.h"

struct record {
    struct table_entry entry; /* the key is the handle */
    struct quota *quota;
    uint64_t bytes;
    CUcontext context;
    uint64_t stamp;
    unsigned openings;
};

/* Guarded by LOCK_BACKEND_RECORDS. */
static struct table records[HANDLE_KINDS];

static enum use use_of(enum handle_kind kind) {
    return kind == HANDLE_ARRAY ? USE_ARRAYS : USE_PLAIN;
}

static void emit(enum event_kind event, enum handle_kind kind, const struct record *record) {
    event_emit((struct event){event, record->quota->device, use_of(kind), record->entry.key,
                              record->bytes});
}

static void forget(enum handle_kind kind, struct record *record) {
    emit(EVENT_FREE, kind, record);
    quota_refund(record->quota, use_of(kind), record->bytes);
    if (kind == HANDLE_ARRAY)
        virtual_forget_array(record->entry.key);
    table_remove(&records[kind], record);
}

bool handles_add(enum handle_kind kind, uint64_t handle, struct quota *quota, uint64_t bytes,
                 CUcontext context) {
    lock_take(LOCK_BACKEND_RECORDS);
    struct record *record = table_find(&records[kind], handle);
    bool is_reopened = record && kind == HANDLE_IPC;
    if (is_reopened)
        record->openings++;
    else if (record)
        forget(kind, record);
    if (!is_reopened && (record = table_add(&records[kind], handle, sizeof *record))) {
        *record = (struct record){record->entry, quota, bytes, context, stamp_next(), 1};
        quota_charge(quota, use_of(kind), bytes);
        emit(EVENT_ALLOCATE, kind, record);
    }
    lock_release(LOCK_BACKEND_RECORDS);
    return record != NULL;
}

void handles_remove(enum handle_kind kind, uint64_t handle, uint64_t stamp) {
    lock_take(LOCK_BACKEND_RECORDS);
    struct record *record = table_find(&records[kind], handle);
    if (record && record->stamp < stamp && --record->openings == 0)
        forget(kind, record);
    lock_release(LOCK_BACKEND_RECORDS);
}

void handles_forget_context(CUcontext context) {
    lock_take(LOCK_BACKEND_RECORDS);
    for (enum handle_kind kind = 0; kind < HANDLE_KINDS; kind++) {
        TABLE_FOR_EACH(&records[kind], struct record, record) {
            if (record->context == context)
                forget(kind, record);
        }
    }
    lock_release(LOCK_BACKEND_RECORDS);
}

void handles_note_pinned(const void *address, uint64_t bytes) {
    handles_add(HANDLE_PINNED, (uintptr_t)address, &pinned_quota, bytes, contexts_current_owner());
}

void handles_note_ipc(CUdeviceptr address) {
    size_t bytes = 0;
    DRIVER_CALL(cuMemGetAddressRange_v2, NULL, &bytes, address);
    handles_add(HANDLE_IPC, address, &imported_quota, bytes, contexts_current_owner());
}

void handles_note_external(CUexternalMemory memory, uint64_t bytes) {
    handles_add(HANDLE_EXTERNAL, (uintptr_t)memory, &imported_quota, bytes,
                contexts_current_owner());
}
