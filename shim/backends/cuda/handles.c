/* Memory that is known by a handle, is never cached, and dies with its context: arrays, pinned
 * host memory and imported memory. */
#include <pthread.h>
#include <stdlib.h>

#include "policy/budget.h"
#include "shim/backends/cuda/driver/api.h"
#include "shim/backends/cuda/driver/driver.h"
#include "shim/backends/cuda/hooks.h"
#include "shim/core/accounts.h"
#include "shim/core/blocks.h"

struct record {
    uint64_t handle;
    int account;
    uint64_t bytes;
    CUcontext context;
    uint64_t stamp;
    unsigned openings;
    UT_hash_handle hh;
};

/* Never held across a driver call. */
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static struct record *records[HANDLE_KINDS];

static enum use use_of(enum handle_kind kind) {
    return kind == HANDLE_ARRAY ? USE_ARRAYS : USE_PLAIN;
}

static struct record *find(enum handle_kind kind, uint64_t handle) {
    struct record *record;
    HASH_FIND(hh, records[kind], &handle, sizeof handle, record);
    return record;
}

static void write_off(enum handle_kind kind, struct record *record) {
    accounts_refund(record->account, use_of(kind), record->bytes);
    if (kind == HANDLE_ARRAY)
        virtual_forget_array(record->handle);
    /* NOLINTNEXTLINE(clang-analyzer-*): it loses track of uthash's list head */
    HASH_DEL(records[kind], record);
    free(record);
}

static bool add(enum handle_kind kind, struct record entry) {
    struct record *record = malloc(sizeof *record);
    if (!record)
        return false;
    *record = entry;
    HASH_ADD(hh, records[kind], handle, sizeof record->handle, record);
    if (!record->hh.tbl) {
        free(record);
        return false;
    }
    accounts_charge(entry.account, use_of(kind), entry.bytes);
    return true;
}

bool handles_add(enum handle_kind kind, uint64_t handle, int account, uint64_t bytes,
                 CUcontext context) {
    pthread_mutex_lock(&lock);
    struct record *earlier = find(kind, handle);
    bool is_reopened = earlier && kind == HANDLE_IPC;
    if (is_reopened)
        earlier->openings++;
    else if (earlier)
        write_off(kind, earlier);
    bool is_entered = is_reopened || add(kind, (struct record){handle, account, bytes, context,
                                                               blocks_stamp(), 1});
    pthread_mutex_unlock(&lock);
    return is_entered;
}

void handles_remove(enum handle_kind kind, uint64_t handle, uint64_t stamp) {
    pthread_mutex_lock(&lock);
    struct record *record = find(kind, handle);
    if (record && record->stamp < stamp && --record->openings == 0)
        write_off(kind, record);
    pthread_mutex_unlock(&lock);
}

void handles_forget_context(CUcontext context) {
    pthread_mutex_lock(&lock);
    for (enum handle_kind kind = 0; kind < HANDLE_KINDS; kind++) {
        struct record *record, *next;
        HASH_ITER(hh, records[kind], record, next) {
            if (record->context == context)
                write_off(kind, record);
        }
    }
    pthread_mutex_unlock(&lock);
}

void handles_note_pinned(const void *address, uint64_t bytes) {
    handles_add(HANDLE_PINNED, (uintptr_t)address, ACCOUNT_PINNED, bytes, contexts_current_owner());
}

void handles_note_ipc(CUdeviceptr address) {
    size_t bytes = 0;
    DRIVER_CALL(cuMemGetAddressRange_v2, NULL, &bytes, address);
    handles_add(HANDLE_IPC, address, ACCOUNT_IMPORTED, bytes, contexts_current_owner());
}

void handles_note_external(CUexternalMemory memory, uint64_t bytes) {
    handles_add(HANDLE_EXTERNAL, (uintptr_t)memory, ACCOUNT_IMPORTED, bytes,
                contexts_current_owner());
}
