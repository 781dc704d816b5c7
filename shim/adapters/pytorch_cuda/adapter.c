/* Holds PyTorch's cache under the ceiling without refusing it anything or changing its options.
 *
 * PyTorch can only release its whole cache. Its segments land in vramgov's own cache, stamped with
 * their last use; the oldest are evicted there, and the rest go back to PyTorch when it next asks
 * the driver. A segment that a live graph may use is pinned for the release, and so stays in
 * PyTorch. */
#include <stdatomic.h>
#include <stdint.h>

#include "base/ranges.h"
#include "base/units.h"
#include "base/uuid.h"
#include "config/settings.h"
#include "os/lock.h"
#include "policy/lru.h"
#include "shim/adapters/pytorch_cuda/abi.h"
#include "shim/adapters/pytorch_cuda/pytorch.h"
#include "shim/adapters/pytorch_cuda/shadow.h"
#include "shim/core/adapters.h"
#include "shim/core/blocks.h"
#include "shim/core/device.h"
#include "shim/core/governor.h"
#include "shim/core/graph_reach.h"
#include "shim/core/lifecycle.h"
#include "shim/core/own_cache.h"
#include "shim/core/quota.h"
#include "shim/core/reclaim.h"
#include "shim/core/worker.h"
#include "shim/runtime/config.h"
#include "shim/runtime/gate.h"
#include "shim/runtime/log.h"
#include "shim/runtime/process.h"

/* PyTorch's release walks every free block of every segment. Inside an allocation it must therefore
 * gain this much for each segment, or its cost would grow with their number. */
#define MIN_GAIN_PER_SEGMENT (128 * KIB)

static atomic_bool attached;

/* Guarded by LOCK_PYTORCH, which is never held across a call that takes PyTorch's own lock. */
static struct shadow shadows[INT8_MAX + 1];
static int shadow_count;          /* one more than the highest device seen */
static uint64_t known_generation; /* of graph_reach_generation */

static atomic_uint devices_in_use, allocating_threads;
static _Thread_local bool this_thread_allocates, this_thread_is_releasing;

/* PyTorch goes to the driver only between a cache miss and its next report. */
static _Thread_local enum {
    NOT_ASKING,
    ASKING,
    ASKING_AGAIN, /* after a refusal */
} this_thread;

/* Set while one of the program's threads is emptying PyTorch's cache. */
static atomic_bool program_is_releasing;

/* What is cached, and releasing it. */

static void lock_shadows(void) {
    lock_take(LOCK_PYTORCH);
    uint64_t generation = graph_reach_generation();
    for (int device = 0; generation != known_generation && device < shadow_count; device++)
        shadow_note_graph_end(&shadows[device], graph_reach_covers);
    known_generation = generation;
}

struct totals {
    uint64_t cached_bytes, releasable_bytes, reachable_bytes;
    size_t segment_count;
    bool has_reachable_loose_memory;
};

/* With the lock. */
static struct totals totals_of(int device) {
    struct totals totals = {0};
    for (const struct shadow *shadow = shadows; shadow < shadows + shadow_count; shadow++) {
        if (device != ANY_DEVICE && shadow != &shadows[device])
            continue;
        totals.cached_bytes += shadow_cached_bytes(shadow);
        totals.releasable_bytes += shadow->releasable_bytes;
        totals.reachable_bytes += shadow->reachable_bytes;
        totals.segment_count += shadow->count;
        totals.has_reachable_loose_memory |= !interval_is_empty(shadow->loose_reachable);
    }
    return totals;
}

static struct totals all_totals(void) {
    lock_shadows();
    struct totals totals = totals_of(ANY_DEVICE);
    lock_release(LOCK_PYTORCH);
    return totals;
}

/* A release takes everything, on every device, and loose memory cannot be pinned. */
static uint64_t cached_bytes(int device) {
    lock_shadows();
    bool is_left_to_graphs = totals_of(ANY_DEVICE).has_reachable_loose_memory;
    uint64_t bytes = is_left_to_graphs ? 0 : totals_of(device).cached_bytes;
    lock_release(LOCK_PYTORCH);
    return bytes;
}

static uint64_t unused_bytes(int wanted) {
    uint64_t bytes = 0;
    lock_take(LOCK_PYTORCH);
    for (int device = 0; device < shadow_count && device < MAX_DEVICES; device++)
        if (wanted == ANY_DEVICE || wanted == device)
            bytes += shadow_unused_bytes(&shadows[device],
                                         quota_read(device_quota(device)).held.bytes[USE_VIRTUAL]);
    lock_release(LOCK_PYTORCH);
    return bytes;
}

static void note_release(uint64_t stamp) {
    uint64_t withheld_bytes = 0;
    lock_shadows();
    for (int device = 0; device < shadow_count; device++)
        withheld_bytes += shadow_note_release(&shadows[device], stamp);
    lock_release(LOCK_PYTORCH);

    if (withheld_bytes > config()->cache_limit_bytes)
        LOG_ONCE(LOG_WARN, "adapter",
                 "PyTorch will not release %s of its cache, which is over the ceiling. It keeps "
                 "what belongs to a MemPool, and everything after a failed capture",
                 units_size(withheld_bytes).text);
}

static bool may_release(void) {
    struct totals all = all_totals();
    if (all.has_reachable_loose_memory && all.cached_bytes > 0)
        LOG_ONCE(LOG_WARN, "adapter",
                 "PyTorch's cache is left alone while a CUDA graph may use a tensor that the "
                 "program has dropped");
    bool needs_pins = all.reachable_bytes > 0;
    return devices_in_use > 0 && !all.has_reachable_loose_memory &&
           (!needs_pins || worker_is_this_thread());
}

static struct pins reachable_segments(void) {
    struct pins pins = {0};
    lock_shadows();
    for (int device = 0; device < shadow_count; device++)
        for (const struct segment *segment = shadows[device].idle; segment; segment = segment->next)
            if (!interval_is_empty(segment->reachable))
                pins_add(&pins,
                         (struct pin){device, segment->stream, segment->base, segment->size});
    lock_release(LOCK_PYTORCH);
    return pins;
}

/* A reachable segment that cannot be pinned, as one from a destroyed graph's pool, is retained in
 * the own cache when PyTorch frees it. */
static void empty_cache(void) {
    uint64_t stamp = stamp_next();
    struct pins pins = worker_is_this_thread() ? reachable_segments() : (struct pins){0};
    this_thread_is_releasing = true;
    pins_place(&pins);
    enum pytorch_outcome outcome = pytorch_abi_empty_cache();
    pins_remove(&pins);
    this_thread_is_releasing = false;

    if (outcome == PYTORCH_EMPTIED)
        note_release(stamp);
    else if (outcome == PYTORCH_RECORDING)
        LOG_ONCE(LOG_WARN, "adapter", "PyTorch's cache is left alone while it records its history");
    else
        LOG_ONCE(LOG_WARN, "adapter", "PyTorch threw an exception when asked to release its cache");
}

/* Never waits for another thread's release: this thread may hold the PyTorch lock that the other
 * needs. Only the worker and PyTorch's allocating threads release. Any other thread is here for
 * another framework, and may have no context. */
static void release(int device, uint64_t bytes) {
    (void)device, (void)bytes;
    if (!may_release())
        return;
    if (worker_is_bound() && framework_enter()) {
        empty_cache();
        framework_leave();
    } else if (this_thread_allocates && !atomic_exchange(&program_is_releasing, true)) {
        empty_cache();
        program_is_releasing = false;
    }
}

static enum free_reason explain_free(uint64_t address, struct handed_over *handed_over) {
    enum free_reason reason = FREE_BY_PROGRAM;
    lock_shadows();
    for (int device = 0; device < shadow_count; device++) {
        struct segment *segment = shadow_find(&shadows[device], address);
        if (!segment)
            continue;
        *handed_over = (struct handed_over){segment->last_use, segment->reachable, segment->stream};
        reason = this_thread_is_releasing    ? FREE_HANDED_OVER
                 : this_thread != NOT_ASKING ? FREE_TO_MAKE_ROOM
                                             : FREE_TO_EMPTY_CACHE;
        shadow_remove(&shadows[device], segment);
    }
    lock_release(LOCK_PYTORCH);
    return reason;
}

/* PyTorch does not retry during a capture, which is when the gate is closed. */
static bool note_refusal(void) {
    bool will_retry = this_thread == ASKING && gate_enter();
    if (will_retry)
        gate_leave();
    this_thread = will_retry ? ASKING_AGAIN : NOT_ASKING; /* a failure is not reported */
    return will_retry;
}

/* PyTorch's events. */

static bool is_listening(void) {
    return attached && process_is_governed() && !this_thread_is_releasing;
}

static void note_allocating_thread(void) {
    if (!this_thread_allocates)
        allocating_threads++;
    this_thread_allocates = true;
}

/* Releasing on the calling thread keeps the peak down, but is unsafe in two cases. A thread that
 * only frees may be the driver's callback thread, where no driver call is allowed. And a release
 * takes every device's lock while this thread holds one of them. That can deadlock with another
 * thread's cache miss, which does the same when PyTorch collects tensors that were shared between
 * processes. */
static bool can_release_here(void) {
    return this_thread_allocates && (devices_in_use <= 1 || allocating_threads == 1);
}

static enum framework_call current_call(void) {
    if (pins_are_being_placed())
        return FRAMEWORK_CALLED_BY_VRAMGOV;
    if (this_thread == NOT_ASKING)
        return FRAMEWORK_NOT_INVOLVED;
    return can_release_here() ? FRAMEWORK_ASKING_AND_CAN_RELEASE : FRAMEWORK_ASKING;
}

static void hold_ceiling(void) {
    struct totals all = all_totals();
    if (all.releasable_bytes == 0 ||
        all.releasable_bytes < all.segment_count * MIN_GAIN_PER_SEGMENT)
        return;
    if (can_release_here() && all.reachable_bytes == 0)
        governor_hold_ceiling(CALLER_SAFE_HOOK);
    else
        worker_note_growth();
}

static struct shadow *shadow_of(int device) {
    if (device >= shadow_count)
        shadow_count = device + 1;
    if (!shadows[device].in_use)
        devices_in_use++;
    return &shadows[device];
}

/* The first tensor of a new segment starts at the address that the driver returned. */
static struct segment *add_segment(struct shadow *shadow, struct tensor_report report) {
    uint64_t size = blocks_look_up(report.address).requested;
    struct segment *segment =
        size > 0 ? shadow_add(shadow, report.address, size, report.is_private) : NULL;
    if (segment)
        segment->stream = pytorch_abi_current_stream((int)(shadow - shadows));
    return segment;
}

void pytorch_on_report(int device, struct tensor_report report) {
    this_thread = NOT_ASKING;
    if (!is_listening())
        return;
    report.stamp = stamp_next();
    lock_shadows();
    struct shadow *shadow = shadow_of(device);
    struct segment *segment = shadow_find(shadow, report.address);
    if (report.change > 0) {
        note_allocating_thread();
        report.is_private = graph_reach_note_allocation(report.address);
        segment = segment ? segment : add_segment(shadow, report);
    } else {
        struct freed_buffer tensor = graph_reach_note_free(report.address);
        report.is_private = tensor.is_private;
        report.is_lent = tensor.is_lent;
        if (!tensor.ended_stream ||
            !graph_reach_is_unused_scalar(tensor, (uint64_t)-report.change,
                                          pytorch_abi_current_stream(device)))
            report.reachable = tensor.reachable;
    }

    bool loose_memory_grew = shadow_note(shadow, segment, report);
    /* Left in the cache, such a segment would be cut up for the next small tensor, and could then
     * not be released at all. */
    bool giant_is_idle = segment && segment->tensors == 0 && !segment->withheld &&
                         segment->size > config()->cache_limit_bytes;
    lock_release(LOCK_PYTORCH);

    worker_start();
    worker_note_work();
    if (report.change > 0)
        governor_note_served(device);
    else
        governor_note_returned(device);
    if (giant_is_idle)
        hold_ceiling();
    else if (loose_memory_grew)
        worker_note_growth();
}

/* Expandable segments grow by extending their free end, so releasing that first would gain
 * nothing. They are checked after they have grown. */
void pytorch_on_miss(void) {
    if (!is_listening())
        return;
    note_allocating_thread();
    hold_ceiling();
    this_thread = ASKING;
}

static enum detection detect(void) {
    const char *why = NULL;
    enum pytorch_finding finding = pytorch_abi_examine(&why);
    if (finding == PYTORCH_ABSENT)
        return FRAMEWORK_ABSENT;
    if (finding == PYTORCH_ASYNC)
        return FRAMEWORK_ATTACHED; /* it reports nothing, and reclaiming the pools does the work */
    if (!why && !lifecycle_guard_framework())
        why = "there is no memory for fork and exit handlers";
    if (why) {
        LOG(LOG_WARN, "adapter",
            "cannot govern this PyTorch's cache: %s. The ceiling and idle trim do not reach it",
            why);
        return FRAMEWORK_DECLINED;
    }
    attached = true;
    if (config()->mode == MODE_ENFORCE)
        pytorch_abi_follow_empty_cache(own_cache_follow_framework);
    return FRAMEWORK_ATTACHED;
}

const struct adapter PYTORCH_ADAPTER = {
    .detect = detect,
    .cached_bytes = cached_bytes,
    .release = release,
    .unused_bytes = unused_bytes,
    .current_call = current_call,
    .note_refusal = note_refusal,
    .explain_free = explain_free,
};
