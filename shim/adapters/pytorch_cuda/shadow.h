/* A model of a framework's allocator on one device, built from its reports of each tensor.
 *
 * A segment is one driver block that the framework cuts into tensors. It can be released only
 * when it holds none, so its idle bytes are known exactly, and so is the time of its last use.
 * Memory outside any segment is "loose" (mapped page by page): only its total is known.
 *
 * Two kinds of idle memory do not count as cached. The framework itself keeps "withheld" memory,
 * such as a graph's private pool. It would release "reachable" memory, but that held a tensor which
 * a live graph may still use.
 *
 * No report costs more than a tree lookup. A zeroed shadow is empty. The caller serialises access.
 */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#include "base/ranges.h"

struct segment {
    uint64_t base;
    uint64_t size;
    uint64_t last_use;
    void *stream; /* for which the framework keeps it */
    uint32_t tensors;
    bool withheld;
    struct interval reachable;   /* when those tensors lived; empty if there were none */
    struct segment *prev, *next; /* in `idle` or in `others` */
};

struct shadow {
    void *tree;                    /* of the segments, for tsearch */
    struct segment *idle, *others; /* the first has those that the next release would take */
    size_t count;
    uint64_t segment_bytes;
    uint64_t tensor_bytes; /* inside segments */
    /* In segments that hold no tensor. */
    uint64_t releasable_bytes, reachable_bytes, withheld_bytes;
    uint64_t unused_bytes; /* all that holds no tensor, gaps between tensors included */

    uint64_t loose_reserved_bytes;
    uint64_t loose_free_bytes;
    uint64_t loose_withheld_bytes; /* of the free ones */
    struct interval loose_reachable;
    struct interval loose_lent; /* safe in a private pool, until that pool's graph ends */
    bool just_released;         /* the next report will show what was left over */

    bool in_use; /* there has been a report */
};

struct tensor_report {
    uint64_t address;
    int64_t change;           /* positive for a new tensor, negative for a freed one */
    uint64_t allocated_bytes; /* the framework's totals, with the change included */
    uint64_t reserved_bytes;
    uint64_t stamp;
    bool is_private;           /* it lies in the pool of a live graph */
    struct interval reachable; /* the life of a freed tensor that a live graph may use */
    bool is_lent;              /* that graph may not be the one that owns its pool */
};

/* The segment around `address`, or NULL. */
struct segment *shadow_find(const struct shadow *shadow, uint64_t address);

/* NULL without host memory. The segment then counts as loose. */
struct segment *shadow_add(struct shadow *shadow, uint64_t base, uint64_t size, bool is_private);
void shadow_remove(struct shadow *shadow, struct segment *segment);

/* `segment` is the one around the tensor, or NULL. True if loose memory grew. */
bool shadow_note(struct shadow *shadow, struct segment *segment, struct tensor_report report);

/* The framework was asked at `stamp` to release everything, and has done what it will. Returns
 * the bytes in the segments that it has kept unexpectedly. */
uint64_t shadow_note_release(struct shadow *shadow, uint64_t stamp);

/* A graph has been destroyed. What no other can reach, and its pool, count as cached again. */
void shadow_note_graph_end(struct shadow *shadow, bool (*is_reachable)(struct interval));

uint64_t shadow_cached_bytes(const struct shadow *shadow);

/* Loose memory is unmapped with no report, so this is told how much is mapped now. */
uint64_t shadow_unused_bytes(const struct shadow *shadow, uint64_t mapped_bytes);
