#include "policy/mirror.h"

#include <search.h>
#include <stdlib.h>
#include <utlist.h>

static uint64_t *total_for(struct mirror *mirror, const struct segment *segment) {
    if (segment->withheld)
        return &mirror->withheld_bytes;
    return interval_is_empty(segment->reachable) ? &mirror->releasable_bytes
                                                 : &mirror->reachable_bytes;
}

static struct segment **list_for(struct mirror *mirror, const struct segment *segment) {
    return segment->tensors == 0 && !segment->withheld ? &mirror->idle : &mirror->others;
}

static void count_in(struct mirror *mirror, struct segment *segment) {
    struct segment **list = list_for(mirror, segment);
    DL_PREPEND(*list, segment);
    *total_for(mirror, segment) += segment->tensors == 0 ? segment->size : 0;
}

static void count_out(struct mirror *mirror, struct segment *segment) {
    struct segment **list = list_for(mirror, segment);
    DL_DELETE(*list, segment);
    *total_for(mirror, segment) -= segment->tensors == 0 ? segment->size : 0;
}

/* Segments that overlap are equal. */
static int by_address(const void *left, const void *right) {
    const struct segment *a = left, *b = right;
    return (a->base >= b->base + b->size) - (b->base >= a->base + a->size);
}

struct segment *mirror_find(const struct mirror *mirror, uint64_t address) {
    struct segment **node = tfind(&(struct segment){address, 1}, &mirror->tree, by_address);
    return node ? *node : NULL;
}

struct segment *mirror_add(struct mirror *mirror, uint64_t base, uint64_t size, bool is_private) {
    struct segment *segment = malloc(sizeof *segment);
    if (!segment)
        return NULL;
    *segment = (struct segment){base, size, .withheld = is_private};
    struct segment **node = tsearch(segment, &mirror->tree, by_address);
    if (!node || *node != segment) {
        free(segment);
        return NULL;
    }
    mirror->count++;
    mirror->segment_bytes += size;
    count_in(mirror, segment);
    return segment;
}

void mirror_remove(struct mirror *mirror, struct segment *segment) {
    mirror->count--;
    mirror->segment_bytes -= segment->size;
    mirror->unused_bytes = units_minus(mirror->unused_bytes, segment->size);
    count_out(mirror, segment);
    tdelete(segment, &mirror->tree, by_address);
    free(segment);
}

static uint64_t size_of(struct tensor_report report) {
    return (uint64_t)(report.change < 0 ? -report.change : report.change);
}

static void note_in_segment(struct mirror *mirror, struct segment *segment,
                            struct tensor_report report) {
    count_out(mirror, segment);
    if (report.change > 0) {
        segment->tensors++;
        mirror->tensor_bytes += size_of(report);
    } else if (segment->tensors > 0) {
        segment->tensors--;
        mirror->tensor_bytes = units_minus(mirror->tensor_bytes, size_of(report));
    }
    segment->last_use = report.stamp;
    segment->reachable = interval_hull(segment->reachable, report.reachable);
    count_in(mirror, segment);
}

static void note_loose(struct mirror *mirror, struct tensor_report report) {
    if (report.is_private && report.is_lent)
        mirror->loose_lent = interval_hull(mirror->loose_lent, report.reachable);
    if (!report.is_private)
        mirror->loose_reachable = interval_hull(mirror->loose_reachable, report.reachable);
    else if (report.change < 0)
        mirror->loose_withheld_bytes += size_of(report);
    else
        mirror->loose_withheld_bytes = units_minus(mirror->loose_withheld_bytes, size_of(report));
}

static bool note_loose_totals(struct mirror *mirror, struct tensor_report report,
                              uint64_t just_freed_bytes) {
    uint64_t reserved = units_minus(report.reserved_bytes, mirror->segment_bytes);
    uint64_t free_bytes =
        units_minus(reserved, units_minus(report.allocated_bytes, mirror->tensor_bytes));
    if (mirror->just_released)
        mirror->loose_withheld_bytes = units_minus(free_bytes, just_freed_bytes);
    else if (free_bytes < mirror->loose_withheld_bytes)
        mirror->loose_withheld_bytes = free_bytes;

    bool grew = reserved > mirror->loose_reserved_bytes;
    mirror->just_released = false;
    mirror->loose_reserved_bytes = reserved;
    mirror->loose_free_bytes = free_bytes;
    return grew;
}

bool mirror_note(struct mirror *mirror, struct segment *segment, struct tensor_report report) {
    if (segment)
        note_in_segment(mirror, segment, report);
    else
        note_loose(mirror, report);
    mirror->in_use = true;
    mirror->unused_bytes = units_minus(report.reserved_bytes, report.allocated_bytes);
    bool freed_to_cache = !segment && report.change < 0 && !report.is_private;
    return note_loose_totals(mirror, report, freed_to_cache ? size_of(report) : 0);
}

uint64_t mirror_note_release(struct mirror *mirror, uint64_t stamp) {
    uint64_t before = mirror->withheld_bytes;
    struct segment *segment, *next;
    DL_FOREACH_SAFE(mirror->idle, segment, next) {
        if (segment->last_use < stamp && interval_is_empty(segment->reachable)) {
            count_out(mirror, segment);
            segment->withheld = true;
            count_in(mirror, segment);
        }
    }
    mirror->loose_withheld_bytes = mirror->loose_free_bytes;
    mirror->just_released = true;
    return mirror->withheld_bytes - before;
}

/* Nothing tells which pool was that graph's. The next release shows what is still withheld. */
static void reconsider(struct mirror *mirror, struct segment *list,
                       bool (*is_reachable)(struct interval)) {
    struct segment *segment, *next;
    DL_FOREACH_SAFE(list, segment, next) {
        if (is_reachable(segment->reachable))
            continue;
        count_out(mirror, segment);
        segment->withheld = false;
        segment->reachable = (struct interval){0};
        count_in(mirror, segment); /* at the head of a list, so behind this loop */
    }
}

void mirror_note_graph_end(struct mirror *mirror, bool (*is_reachable)(struct interval)) {
    reconsider(mirror, mirror->idle, is_reachable);
    reconsider(mirror, mirror->others, is_reachable);
    mirror->loose_reachable = interval_hull(mirror->loose_reachable, mirror->loose_lent);
    mirror->loose_lent = (struct interval){0};
    if (!is_reachable(mirror->loose_reachable))
        mirror->loose_reachable = (struct interval){0};
    mirror->loose_withheld_bytes = 0;
    mirror->just_released = false;
}

uint64_t mirror_cached_bytes(const struct mirror *mirror) {
    return mirror->releasable_bytes + mirror->loose_free_bytes - mirror->loose_withheld_bytes;
}

uint64_t mirror_unused_bytes(const struct mirror *mirror, uint64_t mapped_bytes) {
    uint64_t unmapped_bytes = units_minus(mirror->loose_reserved_bytes, mapped_bytes);
    return units_minus(mirror->unused_bytes, units_least(unmapped_bytes, mirror->loose_free_bytes));
}
