/* Which freed blocks are kept and reused, when they make way, and the events that tell of it. */
#include "shim/core/own_cache.h"

#include "shim/core/events.h"
#include "shim/core/graph_reach.h"
#include "shim/core/stats.h"
#include "tests/unit/fake_registry.h"

static void govern_with_ceiling(void) {
    govern_with("VRAMGOV_CACHE_LIMIT", "10M");
}

/* These two do what a back end's hooks do. */

static uint64_t allocate(uint64_t size) {
    uint64_t address = 0;
    if (own_cache_allocate((struct fit){owners, size, size}, &address) == GRANT_REUSED)
        return address;
    own_cache_make_way(0, size);
    address = add_block(0, size);
    governor_note_growth(0);
    return address;
}

static enum free_verdict free_block(uint64_t address) {
    struct block_facts block;
    enum free_verdict verdict = own_cache_free(address, true, &block);
    if (verdict == FREE_AT_DRIVER && block.size > 0)
        blocks_refund(block, false);
    return verdict;
}

TEST(a_freed_block_serves_the_next_request_of_its_size) {
    govern_with_ceiling();
    uint64_t address = allocate(2 * MIB);
    assert_int_equal(free_block(address), FREE_KEPT);
    assert_int_not_equal(allocate(3 * MIB), address);
    assert_int_equal(allocate(2 * MIB), address);
    assert_int_equal(stats.driver_blocks, 2);
    assert_int_equal(stats.reused_blocks, 1);
}

TEST(without_a_ceiling_a_first_free_is_not_kept) {
    govern();
    assert_int_equal(free_block(allocate(2 * MIB)), FREE_AT_DRIVER);
    assert_int_equal(device_held_bytes(0), 0);
}

TEST(the_oldest_blocks_are_evicted_down_to_the_ceiling) {
    govern_with_ceiling();
    uint64_t addresses[] = {allocate(3 * MIB), allocate(4 * MIB), allocate(5 * MIB)};
    for (size_t i = 0; i < COUNT_OF(addresses); i++)
        assert_int_equal(free_block(addresses[i]), FREE_KEPT);
    assert_journal("evict 3MiB");
    assert_int_equal(device_held_bytes(0), 9 * MIB);
}

TEST(a_block_above_the_ceiling_pushes_nothing_out) {
    govern_with_ceiling();
    free_block(allocate(2 * MIB));
    assert_int_equal(free_block(allocate(11 * MIB)), FREE_AT_DRIVER);
    assert_int_equal(blocks_cached_bytes(0), 2 * MIB);
}

TEST(a_block_that_is_unsafe_to_reuse_goes_to_the_driver) {
    govern_with_ceiling();
    uint64_t exported = allocate(MIB);
    blocks_mark_exported(exported);
    assert_int_equal(free_block(exported), FREE_AT_DRIVER);

    struct block_facts in_stream;
    assert_int_equal(own_cache_free(allocate(MIB), false, &in_stream), FREE_AT_DRIVER);
    assert_int_equal(in_stream.size, MIB);

    fake.is_busy = true;
    assert_int_equal(free_block(allocate(MIB)), FREE_AT_DRIVER);
    assert_int_equal(blocks_live_bytes() + blocks_cached_bytes(0), 0);
}

TEST(under_a_limit_a_block_that_shares_a_page_is_not_kept) {
    setenv("VRAMGOV_LIMIT", "0=100M,1=off", true);
    govern_with_ceiling();
    assert_int_equal(free_block(add_block(0, KIB)), FREE_AT_DRIVER);
    assert_int_equal(free_block(add_block(0, MIB)), FREE_KEPT);
    assert_int_equal(free_block(add_block(1, KIB)), FREE_KEPT);
}

TEST(nothing_is_kept_or_reused_during_a_capture) {
    govern_with_ceiling();
    uint64_t live = allocate(MIB), cached = add_cached_block(0, 2 * MIB, RULE_FREED);
    fake.is_busy = true;
    governor_suspend(GATE_INDEFINITELY);
    fake.is_busy = false;
    assert_int_equal(free_block(live), FREE_AT_DRIVER);
    assert_int_not_equal(allocate(2 * MIB), cached);
    governor_resume(GATE_INDEFINITELY);
    assert_int_equal(allocate(2 * MIB), cached);
}

TEST(the_cache_is_emptied_before_a_capture) {
    govern_with_ceiling();
    add_cached_block(1, MIB, RULE_FREED);
    governor_suspend(GATE_INDEFINITELY);
    assert_journal("evict 1MiB");
}

TEST(a_double_free_reaches_the_driver_after_the_first) {
    govern_with_ceiling();
    uint64_t address = allocate(MIB);
    free_block(address);
    fake.is_busy = true;
    assert_int_equal(free_block(address), FREE_INVALID);
    fake.is_busy = false;
    assert_int_equal(free_block(address), FREE_AT_DRIVER);
    assert_journal("evict 1MiB");
    assert_int_equal(device_held_bytes(0), 0);
}

TEST(stopping_empties_the_cache_and_keeps_the_first_reason) {
    govern_with_ceiling();
    free_block(allocate(MIB));
    own_cache_stop("first");
    own_cache_stop("second");
    assert_journal("evict 1MiB");
    assert_string_equal(own_cache_why_stopped(), "first");
    assert_int_equal(free_block(allocate(MIB)), FREE_AT_DRIVER);
}

TEST(without_a_ceiling_the_cache_never_raises_the_peak) {
    govern();
    free_block(allocate(10 * MIB));
    add_cached_block(0, 3 * MIB, RULE_FREED);
    add_cached_block(0, 4 * MIB, RULE_FREED);
    allocate(2 * MIB);
    assert_journal("");
    allocate(2 * MIB);
    assert_journal("evict 3MiB");
    assert_int_equal(quota_read(device_quota(0)).peak.total_bytes, 10 * MIB);
}

static void begin_exit(void) {
    process.phase = PHASE_STOPPED;
}

TEST(making_way_gives_up_when_exit_begins) {
    govern();
    set_pools(MIB);
    add_cached_block(0, MIB, RULE_FREED);
    fake.meanwhile = begin_exit;
    own_cache_make_way(0, MIB);
    assert_int_equal(process.phase, PHASE_STOPPED);
    assert_journal("");
}

/* Frameworks. */

TEST(a_handed_over_segment_is_reused_only_if_the_gpu_was_quiet) {
    govern();
    set_framework_cache(0);
    fake.free_reason = FREE_HANDED_OVER;
    uint64_t quiet = add_block(0, MIB), busy = add_block(0, MIB);
    assert_int_equal(free_block(quiet), FREE_KEPT);
    fake.is_busy = true;
    assert_int_equal(free_block(busy), FREE_KEPT);
    assert_int_equal(allocate(MIB), quiet);
    assert_int_not_equal(allocate(MIB), busy);
}

TEST(a_segment_that_a_graph_may_use_is_retained_until_the_graph_ends) {
    static char graph;
    govern();
    set_framework_cache(0);
    uint64_t began = graph_reach_begin_capture(), address = add_block(0, MIB);
    graph_reach_end_capture(began, &graph, NULL);
    fake.free_reason = FREE_HANDED_OVER;
    fake.segment.reachable = (struct interval){began, stamp_current()};
    assert_int_equal(free_block(address), FREE_KEPT);
    assert_int_equal(blocks_look_up(address).state, BLOCK_RETAINED);
    graph_reach_forget(&graph, stamp_next());
    own_cache_note_graph_end();
    assert_int_equal(blocks_look_up(address).state, BLOCK_CACHED);
}

TEST(the_cache_follows_a_framework_that_empties_its_own) {
    govern_with_ceiling();
    set_framework_cache(0);
    free_block(allocate(MIB));
    fake.free_reason = FREE_TO_EMPTY_CACHE;
    assert_int_equal(free_block(allocate(2 * MIB)), FREE_AT_DRIVER);
    assert_int_equal(device_held_bytes(0), 0);
}

TEST(a_framework_that_vramgov_has_called_may_not_allocate) {
    govern();
    set_framework_cache(0);
    fake.framework_call = FRAMEWORK_CALLED_BY_VRAMGOV;
    uint64_t address;
    assert_int_equal(own_cache_allocate((struct fit){owners, MIB, MIB}, &address), GRANT_FORBIDDEN);
}

/* Events. */

static char heard[256];
static unsigned counted;

static void write_down(const struct event *event) {
    static const char *const NAMES[] = {
        [EVENT_ALLOCATE] = "allocate", [EVENT_REUSE] = "reuse", [EVENT_FREE] = "free",
        [EVENT_CACHE] = "cache",       [EVENT_EVICT] = "evict", [EVENT_SPILL] = "spill",
        [EVENT_RESTORE] = "restore"};
    text_append(heard, sizeof heard, "%s %s at %d:%d; ", NAMES[event->kind],
                units_size(event->bytes).text, event->device, (int)(event->address / GIB));
}

static void count_event(UNUSED const struct event *event) {
    counted++;
}

TEST(each_step_of_a_blocks_life_is_an_event) {
    govern_with_ceiling();
    events_listen(write_down, true);
    free_block(allocate(MIB));
    free_block(allocate(MIB));
    own_cache_empty("test");
    free_block(add_block(1, 11 * MIB));
    assert_string_equal(heard, "allocate 1MiB at 0:1; cache 1MiB at 0:1; reuse 1MiB at 0:1; "
                               "cache 1MiB at 0:1; evict 1MiB at 0:1; "
                               "allocate 11MiB at 1:2; free 11MiB at 1:2; ");
}

TEST(a_live_block_that_dies_with_its_context_is_freed_once) {
    govern();
    add_block(0, MIB);
    add_cached_block(0, 2 * MIB, RULE_FREED);
    events_listen(write_down, true);
    blocks_forget_owner(owners);
    assert_string_equal(heard, "free 1MiB at 0:1; ");
}

TEST(a_listener_hears_each_event_once_until_it_is_removed) {
    events_listen(count_event, false);
    events_listen(count_event, true);
    events_listen(write_down, true);
    events_listen(count_event, true);
    event_emit((struct event){EVENT_SPILL, 0, USE_MOVABLE, GIB, MIB});
    events_listen(count_event, false);
    event_emit((struct event){EVENT_RESTORE, 0, USE_MOVABLE, GIB, MIB});
    events_listen(write_down, false);
    event_emit((struct event){EVENT_FREE, 0, USE_MOVABLE, GIB, MIB});
    assert_int_equal(counted, 1);
    assert_string_equal(heard, "spill 1MiB at 0:1; restore 1MiB at 0:1; ");
    assert_int_equal(events_listener_count, 0);
}

MAIN(cmocka_unit_test(a_freed_block_serves_the_next_request_of_its_size),
     cmocka_unit_test(without_a_ceiling_a_first_free_is_not_kept),
     cmocka_unit_test(the_oldest_blocks_are_evicted_down_to_the_ceiling),
     cmocka_unit_test(a_block_above_the_ceiling_pushes_nothing_out),
     cmocka_unit_test(a_block_that_is_unsafe_to_reuse_goes_to_the_driver),
     cmocka_unit_test(under_a_limit_a_block_that_shares_a_page_is_not_kept),
     cmocka_unit_test(nothing_is_kept_or_reused_during_a_capture),
     cmocka_unit_test(the_cache_is_emptied_before_a_capture),
     cmocka_unit_test(a_double_free_reaches_the_driver_after_the_first),
     cmocka_unit_test(stopping_empties_the_cache_and_keeps_the_first_reason),
     cmocka_unit_test(without_a_ceiling_the_cache_never_raises_the_peak),
     cmocka_unit_test(making_way_gives_up_when_exit_begins),
     cmocka_unit_test(a_handed_over_segment_is_reused_only_if_the_gpu_was_quiet),
     cmocka_unit_test(a_segment_that_a_graph_may_use_is_retained_until_the_graph_ends),
     cmocka_unit_test(the_cache_follows_a_framework_that_empties_its_own),
     cmocka_unit_test(a_framework_that_vramgov_has_called_may_not_allocate),
     cmocka_unit_test(each_step_of_a_blocks_life_is_an_event),
     cmocka_unit_test(a_live_block_that_dies_with_its_context_is_freed_once),
     cmocka_unit_test(a_listener_hears_each_event_once_until_it_is_removed))
