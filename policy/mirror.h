/* A picture of a framework's allocator on one device, drawn from its reports of each tensor.
 *
 * A segment is one driver block that the framework cuts into tensors. It can be released only
 * when it holds none, so its idle bytes are known exactly, and so is the time of its last use.
 * Memory outside any segment is "loose" (mapped page by page): only its total is known.
 *
 * A zeroed mirror is empty. The caller serialises access. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

struct segment {
    uint64_t base;
    uint64_t size;
    uint64_t last_use;
    uint32_t tensors;
    bool withheld; /* the framework kept it, idle, when last asked; as it does a private pool */
};

struct mirror {
    struct segment *segments; /* sorted by base */
    size_t count, capacity;
    uint64_t segment_bytes;
    uint64_t tensor_bytes;   /* inside segments */
    uint64_t idle_bytes;     /* in segments that could be released */
    uint64_t withheld_bytes; /* in the other segments that hold no tensor */
    uint64_t unused_bytes;   /* all that holds no tensor, gaps between tensors included */

    uint64_t ask_again_at_ns, ask_again_after_ns;
    uint64_t withheld_when_asked;

    uint64_t loose_reserved_bytes;
    uint64_t loose_free_bytes;
    uint64_t loose_withheld_bytes; /* free, but left over after the last release */
    bool just_released;            /* the next report will show what was left over */

    bool in_use; /* there has been a report */
};

struct tensor_report {
    uint64_t address;
    int64_t change;           /* positive for a new tensor, negative for a freed one */
    uint64_t allocated_bytes; /* the framework's totals, with the change included */
    uint64_t reserved_bytes;
    uint64_t stamp;
};

/* The segment around `address`, or NULL. Valid until the next addition or removal. */
struct segment *mirror_find(const struct mirror *mirror, uint64_t address);

/* Without host memory the segment is not added, and counts as loose. */
void mirror_add(struct mirror *mirror, uint64_t base, uint64_t size);
void mirror_remove(struct mirror *mirror, struct segment *segment);

/* `segment` is the one around the tensor, or NULL. True if loose memory grew. */
bool mirror_note(struct mirror *mirror, struct segment *segment, struct tensor_report report);

/* The framework was asked at `stamp` to release everything, and has done what it will. */
void mirror_note_release(struct mirror *mirror, uint64_t stamp, uint64_t now_ns);

/* Leaves out withheld memory, or a graph's pool would cost the rest their cache. */
uint64_t mirror_cached_bytes(const struct mirror *mirror);

/* Loose memory is unmapped with no report, so this is told how much is mapped now. */
uint64_t mirror_unused_bytes(const struct mirror *mirror, uint64_t mapped_bytes);

/* Nothing tells when such a graph is deleted, so withheld memory is worth asking for again, at ever
 * longer intervals. 0 between them. */
uint64_t mirror_doubtful_bytes(const struct mirror *mirror, uint64_t now_ns);
