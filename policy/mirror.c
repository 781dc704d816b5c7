#include "policy/mirror.h"

#include <string.h>

#include "policy/array.h"
#include "policy/units.h"

#define SOONEST_SECOND_ASKING_NS SECOND
#define LATEST_SECOND_ASKING_NS (16 * SECOND)

static uint64_t *total_for(struct mirror *mirror, const struct segment *segment) {
    return segment->withheld ? &mirror->withheld_bytes : &mirror->idle_bytes;
}

static void count_in(struct mirror *mirror, const struct segment *segment) {
    *total_for(mirror, segment) += segment->tensors == 0 ? segment->size : 0;
}

static void count_out(struct mirror *mirror, const struct segment *segment) {
    *total_for(mirror, segment) -= segment->tensors == 0 ? segment->size : 0;
}

static size_t first_above(const struct mirror *mirror, uint64_t address) {
    size_t low = 0, high = mirror->count;
    while (low < high) {
        size_t middle = low + (high - low) / 2;
        if (mirror->segments[middle].base <= address)
            low = middle + 1;
        else
            high = middle;
    }
    return low;
}

struct segment *mirror_find(const struct mirror *mirror, uint64_t address) {
    size_t above = first_above(mirror, address);
    if (above == 0)
        return NULL;
    struct segment *segment = &mirror->segments[above - 1];
    return address - segment->base < segment->size ? segment : NULL;
}

void mirror_add(struct mirror *mirror, uint64_t base, uint64_t size) {
    struct segment *segments =
        array_with_room(mirror->segments, sizeof *segments, mirror->count, &mirror->capacity);
    if (!segments)
        return;
    mirror->segments = segments;
    size_t index = first_above(mirror, base);
    struct segment *slot = &mirror->segments[index];
    memmove(slot + 1, slot, (mirror->count++ - index) * sizeof *slot);
    *slot = (struct segment){.base = base, .size = size};
    mirror->segment_bytes += size;
    count_in(mirror, slot);
}

void mirror_remove(struct mirror *mirror, struct segment *segment) {
    mirror->segment_bytes -= segment->size;
    mirror->unused_bytes = units_minus(mirror->unused_bytes, segment->size);
    count_out(mirror, segment);
    size_t index = (size_t)(segment - mirror->segments);
    memmove(segment, segment + 1, (--mirror->count - index) * sizeof *segment);
}

static void note_in_segment(struct mirror *mirror, struct segment *segment,
                            struct tensor_report report) {
    count_out(mirror, segment);
    if (report.change > 0) {
        segment->tensors++;
        mirror->tensor_bytes += (uint64_t)report.change;
    } else if (segment->tensors > 0) {
        segment->tensors--;
        mirror->tensor_bytes = units_minus(mirror->tensor_bytes, (uint64_t)-report.change);
    }
    segment->last_use = report.stamp;
    count_in(mirror, segment);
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
    mirror->in_use = true;
    mirror->unused_bytes = units_minus(report.reserved_bytes, report.allocated_bytes);
    bool freed_loose = !segment && report.change < 0;
    return note_loose_totals(mirror, report, freed_loose ? (uint64_t)-report.change : 0);
}

static void schedule_second_asking(struct mirror *mirror, uint64_t now_ns) {
    if (mirror->ask_again_after_ns == 0 || mirror->withheld_bytes != mirror->withheld_when_asked)
        mirror->ask_again_after_ns = SOONEST_SECOND_ASKING_NS;
    else if (now_ns >= mirror->ask_again_at_ns &&
             mirror->ask_again_after_ns < LATEST_SECOND_ASKING_NS)
        mirror->ask_again_after_ns *= 2;
    mirror->ask_again_at_ns = now_ns + mirror->ask_again_after_ns;
    mirror->withheld_when_asked = mirror->withheld_bytes;
}

void mirror_note_release(struct mirror *mirror, uint64_t stamp, uint64_t now_ns) {
    for (size_t i = 0; i < mirror->count; i++) {
        struct segment *segment = &mirror->segments[i];
        if (segment->tensors == 0 && segment->last_use < stamp) {
            count_out(mirror, segment);
            segment->withheld = true;
            count_in(mirror, segment);
        }
    }
    mirror->loose_withheld_bytes = mirror->loose_free_bytes;
    mirror->just_released = true;
    schedule_second_asking(mirror, now_ns);
}

uint64_t mirror_cached_bytes(const struct mirror *mirror) {
    return mirror->idle_bytes + mirror->loose_free_bytes - mirror->loose_withheld_bytes;
}

uint64_t mirror_unused_bytes(const struct mirror *mirror, uint64_t mapped_bytes) {
    uint64_t unmapped_bytes = units_minus(mirror->loose_reserved_bytes, mapped_bytes);
    return units_minus(mirror->unused_bytes, units_least(unmapped_bytes, mirror->loose_free_bytes));
}

uint64_t mirror_doubtful_bytes(const struct mirror *mirror, uint64_t now_ns) {
    if (now_ns < mirror->ask_again_at_ns)
        return 0;
    /* With no report since the last release, the loose figure is still from before it. */
    return mirror->withheld_bytes + (mirror->just_released ? 0 : mirror->loose_withheld_bytes);
}
