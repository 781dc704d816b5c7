#include "shim/cuda/holdings.h"

#include <pthread.h>

#include "policy/hash.h"
#include "shim/accounts.h"
#include "shim/books.h"
#include "shim/cuda/contexts.h"
#include "shim/cuda/driver.h"
#include "shim/cuda/virtual.h"

struct holding {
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
static struct holding *holdings[HOLDING_KINDS];

static enum use use_of(enum holding_kind kind) {
    return kind == HOLDING_ARRAY ? USE_ARRAYS : USE_PLAIN;
}

static struct holding *find(enum holding_kind kind, uint64_t handle) {
    struct holding *holding;
    HASH_FIND(hh, holdings[kind], &handle, sizeof handle, holding);
    return holding;
}

static void write_off(enum holding_kind kind, struct holding *holding) {
    accounts_refund(holding->account, use_of(kind), holding->bytes);
    if (kind == HOLDING_ARRAY)
        virtual_forget_array(holding->handle);
    /* NOLINTNEXTLINE(clang-analyzer-*): it loses track of uthash's list head */
    HASH_DEL(holdings[kind], holding);
    free(holding);
}

static bool add(enum holding_kind kind, struct holding entry) {
    struct holding *holding = malloc(sizeof *holding);
    if (!holding)
        return false;
    *holding = entry;
    HASH_ADD(hh, holdings[kind], handle, sizeof holding->handle, holding);
    if (!holding->hh.tbl) {
        free(holding);
        return false;
    }
    accounts_charge(entry.account, use_of(kind), entry.bytes);
    return true;
}

bool holdings_add(enum holding_kind kind, uint64_t handle, int account, uint64_t bytes,
                  CUcontext context) {
    pthread_mutex_lock(&lock);
    struct holding *earlier = find(kind, handle);
    bool is_reopened = earlier && kind == HOLDING_IPC;
    if (is_reopened)
        earlier->openings++;
    else if (earlier)
        write_off(kind, earlier);
    bool is_entered = is_reopened || add(kind, (struct holding){handle, account, bytes, context,
                                                                books_stamp(), 1});
    pthread_mutex_unlock(&lock);
    return is_entered;
}

void holdings_remove(enum holding_kind kind, uint64_t handle, uint64_t stamp) {
    pthread_mutex_lock(&lock);
    struct holding *holding = find(kind, handle);
    if (holding && holding->stamp < stamp && --holding->openings == 0)
        write_off(kind, holding);
    pthread_mutex_unlock(&lock);
}

void holdings_forget_context(CUcontext context) {
    pthread_mutex_lock(&lock);
    for (enum holding_kind kind = 0; kind < HOLDING_KINDS; kind++) {
        struct holding *holding, *next;
        HASH_ITER(hh, holdings[kind], holding, next) {
            if (holding->context == context)
                write_off(kind, holding);
        }
    }
    pthread_mutex_unlock(&lock);
}

void holdings_note_pinned(const void *address, uint64_t bytes) {
    holdings_add(HOLDING_PINNED, (uintptr_t)address, ACCOUNT_PINNED, bytes,
                 contexts_current_owner());
}

void holdings_note_ipc(CUdeviceptr address) {
    size_t bytes = 0;
    DRIVER_CALL(cuMemGetAddressRange_v2, NULL, &bytes, address);
    holdings_add(HOLDING_IPC, address, ACCOUNT_IMPORTED, bytes, contexts_current_owner());
}

void holdings_note_external(CUexternalMemory memory, uint64_t bytes) {
    holdings_add(HOLDING_EXTERNAL, (uintptr_t)memory, ACCOUNT_IMPORTED, bytes,
                 contexts_current_owner());
}
