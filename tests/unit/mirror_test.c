#include "policy/mirror.h"

#include "tests/unit/unit.h"

/* A framework's running totals, as it would report them. */
struct framework {
    struct mirror mirror;
    uint64_t allocated, reserved, stamp;
    /* For the next reports. */
    bool is_capturing;
    struct interval reachable;
};

static bool report(struct framework *framework, uint64_t address, int64_t change) {
    framework->allocated += (uint64_t)change;
    struct tensor_report report = {address,
                                   change,
                                   framework->allocated,
                                   framework->reserved,
                                   ++framework->stamp,
                                   framework->is_capturing,
                                   framework->reachable};
    return mirror_note(&framework->mirror, mirror_find(&framework->mirror, address), report);
}

static void add_segment(struct framework *framework, uint64_t base, uint64_t size) {
    mirror_add(&framework->mirror, base, size, framework->is_capturing);
    framework->reserved += size;
}

static void clear(struct mirror *mirror) {
    while (mirror->count > 0)
        mirror_remove(mirror, mirror->idle ? mirror->idle : mirror->others);
    assert_int_equal(mirror->releasable_bytes + mirror->reachable_bytes + mirror->withheld_bytes,
                     0);
}

#define assert_cached(framework, bytes)                                                            \
    assert_int_equal(mirror_cached_bytes(&(framework).mirror), bytes)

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
    clear(&framework.mirror);
}

TEST(segments_are_found_whatever_the_order_of_arrival) {
    struct mirror mirror = {0};
    for (uint64_t i = 0; i < 211; i++)
        mirror_add(&mirror, 10 + i * 97 % 211 * 10, 5, false);
    for (uint64_t base = 10; base <= 2110; base += 20)
        mirror_remove(&mirror, mirror_find(&mirror, base));
    for (uint64_t address = 0; address < 2200; address++) {
        bool is_inside = address >= 20 && address < 2110 && address % 20 < 5;
        const struct segment *found = mirror_find(&mirror, address);
        assert_int_equal(found ? found->base : 0, is_inside ? address - address % 20 : 0);
    }
    clear(&mirror);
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
    mirror_note_release(&framework.mirror, asked_at);
    assert_cached(framework, 30);
    report(&framework, 1000, 1);
    report(&framework, 1000, -1);
    assert_cached(framework, 30);
    clear(&framework.mirror);
}

static bool lived_at_5(struct interval time) {
    return interval_overlaps(time, (struct interval){5, 5});
}

static bool never(struct interval time) {
    (void)time;
    return false;
}

TEST(a_graphs_pool_is_not_cached_until_the_graph_ends) {
    struct framework framework = {.reserved = 40, .is_capturing = true};
    report(&framework, 1, 40); /* loose */
    add_segment(&framework, 1000, 100);
    report(&framework, 1000, 100);
    framework.reachable = (struct interval){4, 6};
    report(&framework, 1000, -100);
    report(&framework, 1, -40);
    assert_cached(framework, 0);
    assert_int_equal(framework.mirror.reachable_bytes, 0);
    assert_true(interval_is_empty(framework.mirror.loose_reachable));
    mirror_note_graph_end(&framework.mirror, never);
    assert_cached(framework, 140);
    clear(&framework.mirror);
}

TEST(what_a_graph_can_reach_is_set_apart_until_the_graph_ends) {
    struct framework framework = {.reserved = 40};
    report(&framework, 1, 40); /* loose */
    for (uint64_t i = 1; i <= 2; i++) {
        add_segment(&framework, 1000 * i, 100 * i);
        report(&framework, 1000 * i, 10);
        framework.reachable = (struct interval){1, 3 * i};
        report(&framework, 1000 * i, -10);
        framework.reachable = (struct interval){0};
    }
    framework.reachable = (struct interval){1, 9};
    report(&framework, 1, -40);
    assert_int_equal(framework.mirror.reachable_bytes, 300);
    mirror_note_graph_end(&framework.mirror, lived_at_5);
    assert_int_equal(framework.mirror.reachable_bytes, 200);
    assert_int_equal(framework.mirror.releasable_bytes, 100);
    assert_false(interval_is_empty(framework.mirror.loose_reachable));
    mirror_note_graph_end(&framework.mirror, never);
    assert_cached(framework, 340);
    assert_true(interval_is_empty(framework.mirror.loose_reachable));
    clear(&framework.mirror);
}

TEST(loose_memory_counts_less_what_a_release_left_behind) {
    struct framework framework = {.reserved = 100};
    assert_true(report(&framework, 1, 15));
    assert_false(report(&framework, 2, 80));
    report(&framework, 2, -80);
    assert_cached(framework, 85);

    framework.reserved = 20;
    mirror_note_release(&framework.mirror, ++framework.stamp);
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
    clear(&framework.mirror);
}

MAIN(cmocka_unit_test(loose_memory_that_was_unmapped_since_the_last_report_is_not_unused),
     cmocka_unit_test(a_segment_is_cached_only_when_its_last_tensor_has_gone),
     cmocka_unit_test(segments_are_found_whatever_the_order_of_arrival),
     cmocka_unit_test(a_segment_that_survives_a_release_stops_counting),
     cmocka_unit_test(a_graphs_pool_is_not_cached_until_the_graph_ends),
     cmocka_unit_test(what_a_graph_can_reach_is_set_apart_until_the_graph_ends),
     cmocka_unit_test(loose_memory_counts_less_what_a_release_left_behind))
