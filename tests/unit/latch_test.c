/* The two hand-made locks of the hot paths, with more threads than cores and than lanes. */
#include "shim/runtime/latch.h"

#include <pthread.h>
#include <sched.h>

#include "shim/runtime/lanes.h"
#include "tests/unit/unit.h"

enum {
    THREADS = LANE_COUNT + 8,
    ROUNDS = 200,
};

static void run_on_threads(void *(*work)(void *)) {
    pthread_t threads[THREADS];
    for (int i = 0; i < THREADS; i++)
        assert_int_equal(pthread_create(&threads[i], NULL, work, NULL), 0);
    for (int i = 0; i < THREADS; i++)
        pthread_join(threads[i], NULL);
}

static struct latch latch;
static unsigned total;

static void *add_slowly(void *unused) {
    for (int i = 0; i < ROUNDS; i++) {
        latch_take(&latch);
        unsigned seen = total;
        sched_yield();
        total = seen + 1;
        latch_drop(&latch);
    }
    return unused;
}

TEST(a_latch_admits_one_thread_at_a_time) {
    run_on_threads(add_slowly);
    assert_int_equal(total, THREADS * ROUNDS);
}

static struct lanes lanes;
static atomic_uint uncounted;

static void *pass_through(void *unused) {
    struct lane_user user = {0};
    for (int i = 0; i < ROUNDS; i++) {
        lanes_enter(&lanes, &user);
        sched_yield();
        uncounted += lanes_count(&lanes) == 0;
        lanes_leave(&lanes, &user);
    }
    return unused;
}

TEST(a_thread_in_a_lane_is_always_counted) {
    run_on_threads(pass_through);
    assert_int_equal(uncounted, 0);
    assert_int_equal(lanes_count(&lanes), 0);
}

TEST(more_users_than_lanes_are_counted_exactly_and_again_when_they_return) {
    struct lane_user users[THREADS] = {0};
    for (int round = 0; round < 3; round++) {
        for (int i = 0; i < THREADS; i++) {
            lanes_enter(&lanes, &users[round % 2 ? THREADS - 1 - i : i]);
            assert_int_equal(lanes_count(&lanes), i + 1);
        }
        for (int i = 0; i < THREADS; i++) {
            lanes_leave(&lanes, &users[i]);
            assert_int_equal(lanes_count(&lanes), THREADS - 1 - i);
        }
    }
}

MAIN(cmocka_unit_test(a_latch_admits_one_thread_at_a_time),
     cmocka_unit_test(a_thread_in_a_lane_is_always_counted),
     cmocka_unit_test(more_users_than_lanes_are_counted_exactly_and_again_when_they_return))
