/* Movable blocks: a reservation of addresses with pieces mapped in it, and the table of them all.
 *
 * A block leaves the table only under the moves' lock. So a pointer to one is good while that lock
 * is held, and without it one gets a copy of the facts. */
#pragma once

#include "shim/cuda/devices.h"
#include "shim/cuda/spill/backing.h"

enum fate {
    FATE_LIVE,
    /* Freed by the program. The driver's unmap does not wait, so each of these names what must. */
    FATE_AWAITS_ALL_WORK,
    FATE_AWAITS_OTHER_CONTEXTS,
    FATE_AWAITS_EVENT,
};

struct ending {
    enum fate fate;
    CUevent event;
    CUcontext event_context;
};

struct movable_facts {
    CUdeviceptr address; /* 0 if there is no such block */
    uint64_t size, footprint;
    struct place place;
    uint64_t serial;
    enum hold hold;
    bool is_crossed; /* another device's work has been given its address */
    struct ending ending;
};

struct movable {
    struct movable_facts facts;
    size_t piece_count, backed_count;
    struct mapped_piece pieces[];
};

/* Reserves the addresses. The caller backs the pieces, in order, and counts them. */
CUresult movable_create(struct place place, uint64_t size, uint64_t piece_bytes,
                        struct movable **block);
/* After a failure, what is left of the block can be destroyed later. */
CUresult movable_destroy(struct movable *block);

/* False if there is no host memory. */
bool movable_enter(struct movable *block);

bool movable_any(void);
bool movable_any_freed(void);

/* The block whose reservation holds `address`, live or not. */
struct movable_facts movable_around(CUdeviceptr address);

void movable_note_crossing(CUdeviceptr address);

/* Freed, and waiting for more than the stream in which they were. */
uint64_t movable_stuck_bytes(void);

/* False unless a live block starts there. */
bool movable_end(CUdeviceptr address, struct ending ending);

/* The rest needs the moves' lock. */

/* The first that ends above `address`, or NULL: of a device's live blocks, or of all freed ones. */
struct movable *movable_next_on(int device, CUdeviceptr address);
struct movable *movable_next_freed(CUdeviceptr address);

static inline CUdeviceptr movable_limit(const struct movable *block) {
    return block->facts.address + block->facts.footprint;
}

void movable_hold(CUdeviceptr address, enum hold hold);

/* The context has died, and with it its blocks and its events. */
void movable_orphan(CUcontext context);

/* The device's live pieces with their latest uses, sorted. The caller frees `items`. */
bool movable_survey(int device, struct pieces *pieces);

/* After a move: from now on, a use of the block calls the worker only if part of it is spilled. */
void movable_note_moved(CUdeviceptr address);
