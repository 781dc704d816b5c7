/* Which live memory of one device is spilled, and which comes back. Told the time and the room;
 * moves nothing. The caller serialises access. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#include "base/units.h"

/* A piece that is used again only after this long is no part of a cycle that costs much. */
#define PLACEMENT_MEMORY_NS (30 * SECOND)

enum hold {
    HOLD_NONE,
    HOLD_ON_DEVICE, /* may come back, but is never spilled */
    HOLD_IN_PLACE,
};

/* What moves as one: a block, or a part of a large one. */
struct piece {
    uint64_t size;
    enum hold hold;
    bool is_spilled;

    uint64_t used_ns;      /* of its block */
    uint64_t reuse_gap_ns; /* how long it has lately gone between uses */
    bool is_wanted;        /* spilled, and used since */
    bool awaits_waking;    /* spilled only because the program was idle */
    bool has_returned;     /* a use has brought it back before */
    bool is_guess;         /* the heartbeat brought it back, and it has not been used since */
};

/* Least recently used first, once sorted. */
struct pieces {
    struct piece **items;
    size_t count;
};

/* The program waits while a batch moves. One piece may be larger than this, and so may what
 * comes back after a long wait. */
#define BATCH_BYTES (256 * MIB)

struct batch {
    struct piece *pieces[512];
    size_t count;
    uint64_t bytes;
};

/* A zeroed struct is ready. */
struct placement {
    uint64_t churn_bytes; /* that came back not for the first time */
    uint64_t churn_until_ns;
    uint64_t demand_peaks[2], demand_period; /* this period's, and the last one's */
    uint64_t allocated_ns;
};

void placement_note_use(struct piece *piece, uint64_t used_ns);
void placement_sort(struct pieces pieces);

/* After an allocation: all that the program holds, on the device and spilled. */
void placement_note_demand(struct placement *placement, uint64_t now_ns, uint64_t bytes);

/* Spilling. Both pass over what the host has no room for. */

uint64_t placement_spillable_bytes(struct pieces pieces, uint64_t host_room_bytes);
void placement_choose_victims(struct pieces pieces, uint64_t bytes, uint64_t host_room_bytes,
                              struct batch *victims);
void placement_note_spill(struct piece *piece, bool is_idle);

/* Bringing back. The caller carries out one step, measures again, and asks for the next. */

struct placement_view {
    uint64_t now_ns;
    uint64_t room_bytes, cached_bytes, host_room_bytes;
    uint64_t demand_bytes;
    uint64_t last_wait_ns;   /* for queued work, at the last move */
    uint64_t guess_since_ns; /* a heartbeat also wants what was used since then; otherwise NEVER */
};

struct placement_step {
    enum {
        PLACEMENT_NOTHING,
        PLACEMENT_TRIM,
        PLACEMENT_SPILL,
        PLACEMENT_RESTORE,
    } action;
    struct batch batch;
    uint64_t wanted_room_bytes; /* for a trim; UNLIMITED asks for all that is cached */
    bool leaves_wants;        /* something stays spilled that would come back if there were room */
    bool lacks_host_room;     /* for what would have to make way */
    uint64_t oversized_bytes; /* a piece that is in use, and would not fit even alone */
    uint64_t settled_bytes;   /* in use, and left in host memory because moving it would thrash */
};

/* What is spilled, and would come back if there were room. */
uint64_t placement_wanted_bytes(struct pieces pieces);

void placement_plan(struct placement *placement, struct pieces pieces, struct placement_view view,
                    struct placement_step *step);
void placement_note_return(struct placement *placement, struct piece *piece, uint64_t now_ns);
