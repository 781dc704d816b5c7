/* What the core needs from a back end. A back end's hooks call shim/core/governor.h in return.
 *
 * The core holds no lock that a hook could want when it calls these. Except for residency, spill
 * and measurements, it calls them only from inside the gate. */
#pragma once

#include "base/uuid.h"
#include "policy/budget.h"
#include "policy/lru.h"
#include "policy/reclaim_order.h"
#include "state/report.h"

/* Cached memory that someone else holds, and a way to get it back. Both take ANY_DEVICE too. */
struct foreign_cache {
    uint64_t (*cached_bytes)(int device);
    /* Best effort; may release more. UNLIMITED asks for everything. */
    void (*release)(int device, uint64_t bytes);
};

enum resident {
    RESIDENT_NOTHING,
    RESIDENT_SOMETHING,
    RESIDENT_CHANGING, /* some of it was passed over, because the program is changing it */
};

struct residency {
    /* What the program has made resident. `renew` requests its residency again. */
    enum resident (*survey)(bool renew);
    bool (*is_under_pressure)(void);
    /* As the program sees it, and so the most that it may wire. */
    uint64_t (*working_set_bytes)(void);
};

/* What has happened since the worker last looked. */
struct changes {
    bool worked;    /* the program made a GPU call */
    bool submitted; /* and sent work with it */
    bool is_told_to_sleep, settings_have_changed;
};

enum wakefulness {
    AWAKE,
    WAKING,
    FALLING_ASLEEP,
    ASLEEP,
};

/* The last tier of the ladder. Each does nothing while spill is off, and enters the gate itself. */
struct spill {
    /* Goes down the whole ladder until `bytes` more fit under both limits. False if they cannot. */
    bool (*make_room)(int device, uint64_t bytes);
    /* The card itself has run out: of `bytes`, or with `is_guess` perhaps of that much more than it
     * has. ANY_DEVICE is the calling thread's. False if nothing came of it. */
    bool (*relieve)(int device, uint64_t bytes, bool is_guess);
    /* For the worker. Does a bounded part of what is due, and returns when to call again. */
    uint64_t (*tick)(struct changes changes);
    enum wakefulness (*wakefulness)(void);
    /* After the gate has been closed: returns once no memory is on its way. */
    void (*await_move)(uint64_t timeout_ns);
};

struct backend {
    const char *name;
    unsigned features; /* enum feature */
    /* Stands for a framework that has used no GPU, and gives way to a back end that does. */
    bool provisional;
    /* Tells shim/runtime/libraries.h of every dlsym. */
    bool notes_lookups;
    /* Unless provisional. Gives the number of visible devices, up to MAX_DEVICES, or 0 if that is
     * not known. It fills in their UUIDs if they have any. */
    int (*list_devices)(struct uuid *uuids);

    /* The rest is optional. */

    /* Blocks that are smaller than this share pages of this size, a power of two. */
    uint64_t shared_page_bytes;

    /* Makes the worker thread fit to make GPU calls. False if that cannot be done now. */
    bool (*bind_thread)(void);
    void (*unbind_thread)(void);

    /* Around whatever may wait for the GPU. The first waits, with a deadline, until no work is
     * queued, and then holds back new work. False if it gave up; the second is then not called. */
    bool (*quiesce)(enum urgency urgency);
    void (*resume)(void);

    struct foreign_cache pools;
    /* Lets the next trim take what the pools keep for the sake of graphs. False, with nothing
     * changed, if that is less than this. */
    bool (*disregard_graphs)(int device, uint64_t bytes);
    /* Brings the device's account up to date with what the driver has given back unasked. */
    void (*recount)(int device);
    /* The most that the device's pools can hold beyond their use, even when trimmed. */
    uint64_t (*pool_overhead_bytes)(int device);

    /* For the report. The first names a cache that no adapter reaches, or gives NULL. The second
     * fills in what the device has spilled, and whether it can; it makes no driver call. */
    const char *(*hidden_cache)(void);
    void (*describe)(int device, struct device_report *report);
    /* The real card, whatever the limit. False if it cannot be measured now. */
    bool (*measure_card)(int device, struct card *card);

    /* Told that libraries have been loaded, once the adapters have looked at them. */
    void (*note_libraries)(void);

    /* With FEATURE_REUSE. */

    /* Whether the own cache may have a block of this kind. Makes no driver call. */
    bool (*is_fit_to_keep)(const struct block_facts *block);
    /* Waits a little for the work that may use a block which the program is freeing. False if that
     * goes on, or if the block is not as recorded: code that goes round the hooks may have freed
     * it, and been given its address anew. */
    bool (*settle)(const struct block_facts *block);
    /* Blocks, so it is only for a free of the program's that would have waited for all work. */
    bool (*wait_for_stream)(void *owner, void *stream);
    /* While quiesced: whether `owner` really has no work queued, and whether the program is waiting
     * to submit some. */
    bool (*is_quiet)(void *owner);
    bool (*holds_up_program)(void);
    /* Give a block back to the driver, and say whether it has gone. The first needs a quiesced GPU.
     * The second is for a last resort, and for a block that no queued work uses. */
    bool (*release)(struct block_facts block);
    bool (*release_in_stream)(struct block_facts block);
    /* Why the libraries now loaded make reuse unsafe, or NULL. */
    const char *(*reuse_hazard)(void);

    /* With FEATURE_HEARTBEAT, one of these. The second is called inside the gate. */

    struct residency residency;
    void (*beat)(void);

    /* With FEATURE_SPILL. */

    struct spill spill;
    /* For the worker. Goes down the ladder for this much, as far as one batch of spill. False if
     * that cannot be done now. */
    bool (*yield)(int device, uint64_t bytes, const char *why);
};
