#include "policy/mirror.h"

#include <stdlib.h>

#include "tests/unit/unit.h"

/* A framework's running totals, as it would report them. */
struct framework {
    struct mirror mirror;
    uint64_t allocated, reserved, stamp, now_ns;
};

static bool report(struct framework *framework, uint64_t address, int64_t change) {
    framework->allocated += (uint64_t)change;
    struct tensor_report report = {address, change, framework->allocated, framework->reserved,
                                   ++framework->stamp};
    return mirror_note(&framework->mirror, mirror_find(&framework->mirror, address), report);
}

static void add_segment(struct framework *framework, uint64_t base, uint64_t size) {
    mirror_add(&framework->mirror, base, size);
    framework->reserved += size;
}

#define assert_cached(framework, bytes)                                                            \
    assert_int_equal(mirror_cached_bytes(&(framework).mirror) +                                    \
                         mirror_doubtful_bytes(&(framework).mirror, (framework).now_ns),           \
                     bytes)

TEST(a_segment_is_cached_only_when_its_last_tensor_has_gone) {
    struct framework framework = {0};
    add_segment(&framework, 1000, 100);
    assert_false(report(&framework, 1000, 60));
    report(&framework, 1060, 10);
    report(&framework, 1000, -60);
    assert_cached(framework, 0);
    report(&framework, 1060, -10);
    assert_cached(framework, 100);
    assert_int_equal(mirror_find(&framework.mirror, 1099)->last_use, framework.stamp);
    mirror_remove(&framework.mirror, mirror_find(&framework.mirror, 1000));
    assert_cached(framework, 0);
    free(framework.mirror.segments);
}

TEST(segments_are_found_whatever_the_order_of_arrival) {
    struct mirror mirror = {0};
    for (uint64_t i = 0; i < 211; i++)
        mirror_add(&mirror, 10 + i * 97 % 211 * 10, 5);
    for (uint64_t base = 10; base <= 2110; base += 20)
        mirror_remove(&mirror, mirror_find(&mirror, base));
    for (uint64_t address = 0; address < 2200; address++) {
        bool is_inside = address >= 20 && address < 2110 && address % 20 < 5;
        const struct segment *found = mirror_find(&mirror, address);
        assert_int_equal(found ? found->base : 0, is_inside ? address - address % 20 : 0);
    }
    free(mirror.segments);
}

TEST(a_segment_that_survives_a_release_stops_counting) {
    struct framework framework = {0};
    add_segment(&framework, 1000, 100);
    add_segment(&framework, 2000, 30);
    report(&framework, 1000, 100);
    report(&framework, 2000, 30);
    report(&framework, 1000, -100);
    uint64_t asked_at = ++framework.stamp;
    report(&framework, 2000, -30); /* by another thread, too late for this release */
    mirror_note_release(&framework.mirror, asked_at, 0);
    assert_cached(framework, 30);
    report(&framework, 1000, 1);
    report(&framework, 1000, -1);
    assert_cached(framework, 30);
    free(framework.mirror.segments);
}

TEST(withheld_memory_is_asked_for_again_ever_less_often) {
    static const uint64_t PAUSES[] = {1, 2, 4, 8, 16, 16};
    struct framework framework = {0};
    add_segment(&framework, 1000, 100);
    for (size_t i = 0; i < COUNT_OF(PAUSES); i++) {
        mirror_note_release(&framework.mirror, ++framework.stamp, framework.now_ns);
        framework.now_ns += PAUSES[i] * SECOND - 1;
        assert_cached(framework, 0);
        framework.now_ns++;
        assert_cached(framework, 100);
    }
    free(framework.mirror.segments);
}

TEST(loose_memory_counts_less_what_a_release_left_behind) {
    struct framework framework = {.reserved = 100};
    assert_true(report(&framework, 1, 15));
    assert_false(report(&framework, 2, 80));
    report(&framework, 2, -80);
    assert_cached(framework, 85);

    framework.reserved = 20;
    mirror_note_release(&framework.mirror, ++framework.stamp, 0);
    assert_cached(framework, 0);
    report(&framework, 1, -15);
    assert_cached(framework, 15);
    report(&framework, 1, 20);
    report(&framework, 1, -20);
    assert_cached(framework, 20);
}

TEST(loose_memory_that_was_unmapped_since_the_last_report_is_not_unused) {
    struct framework framework = {.reserved = 100};
    report(&framework, 1, 15);
    assert_int_equal(mirror_unused_bytes(&framework.mirror, 100), 85);
    assert_int_equal(mirror_unused_bytes(&framework.mirror, 20), 5);
    add_segment(&framework, 1000, 50);
    report(&framework, 1000, 10);
    assert_int_equal(mirror_unused_bytes(&framework.mirror, 0), 40);
    free(framework.mirror.segments);
}

MAIN(cmocka_unit_test(loose_memory_that_was_unmapped_since_the_last_report_is_not_unused),
     cmocka_unit_test(a_segment_is_cached_only_when_its_last_tensor_has_gone),
     cmocka_unit_test(segments_are_found_whatever_the_order_of_arrival),
     cmocka_unit_test(a_segment_that_survives_a_release_stops_counting),
     cmocka_unit_test(withheld_memory_is_asked_for_again_ever_less_often),
     cmocka_unit_test(loose_memory_counts_less_what_a_release_left_behind))
