#include "shim/host/shortcuts.h"

#include "policy/reuse.h"
#include "shim/host/glibc.h"
#include "shim/os/os.h"

#define SCRATCH_GAP_NS (4 * MICROSECOND)
/* A search in vain costs a few system calls, and the heap gains little free memory in this time. */
#define SEARCH_PAUSE_NS MILLISECOND

enum {
    REQUESTS_PER_VERDICT = 256,
    MOST_SCRATCH_BUFFERS = 8, /* more at once are a batch that is about to be filled */
    FASTEST_FILL_BYTES_PER_NS = 200,
};

static _Thread_local struct {
    size_t up_to_bytes; /* the verdict on the last batch */
    size_t requests, bytes, largest_bytes;
    size_t held, most_held; /* reused blocks less freed ones */
    uint64_t began_ns;
} scratch;

static _Thread_local struct {
    size_t size;
    uint64_t until_ns;
} search_in_vain;

static void count(size_t size) {
    if (size >= REUSE_GIANT_BYTES)
        return;
    scratch.bytes += size;
    scratch.largest_bytes = units_most(scratch.largest_bytes, size);
    if (++scratch.requests < REQUESTS_PER_VERDICT)
        return;
    uint64_t now_ns = os_now_ns();
    bool is_rapid =
        now_ns - scratch.began_ns < units_most(REQUESTS_PER_VERDICT * SCRATCH_GAP_NS,
                                               scratch.bytes / FASTEST_FILL_BYTES_PER_NS);
    scratch.up_to_bytes =
        is_rapid && scratch.most_held <= MOST_SCRATCH_BUFFERS ? scratch.largest_bytes : 0;
    scratch.held = scratch.most_held = 0;
    scratch.requests = scratch.bytes = scratch.largest_bytes = 0;
    scratch.began_ns = now_ns;
}

void shortcuts_note_reuse(size_t size) {
    scratch.most_held = units_most(scratch.most_held, ++scratch.held);
    count(size);
}

void shortcuts_note_free(void) {
    scratch.held -= scratch.held > 0;
}

bool shortcuts_is_scratch(size_t size) {
    if (size > scratch.up_to_bytes)
        return false;
    count(size);
    return true;
}

void *shortcuts_take_from_heap(size_t size, size_t alignment) {
    uint64_t now_ns = os_now_ns();
    if (now_ns < search_in_vain.until_ns && size > search_in_vain.size / 2)
        return NULL;
    void *block = glibc_take_resident(size, alignment);
    if (!block) {
        search_in_vain.size = size;
        search_in_vain.until_ns = now_ns + SEARCH_PAUSE_NS;
    }
    return block;
}
