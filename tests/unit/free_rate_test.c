#include "policy/host_idle.h"

#include "tests/unit/unit.h"

/* How often each verdict is given in a minute of frees. */
static void expect(uint64_t bytes, uint64_t period_ns, int trickles, int works) {
    struct free_rate free_rate = {0};
    int counts[FREE_RATE_WORK + 1] = {0};
    for (uint64_t now_ns = 100 * SECOND; now_ns < 160 * SECOND; now_ns += period_ns)
        counts[free_rate_add(&free_rate, bytes, now_ns)]++;
    assert_int_equal(counts[FREE_RATE_TRICKLE], trickles);
    assert_int_equal(counts[FREE_RATE_WORK], works);
}

TEST(ten_health_checks_a_second_are_a_trickle) {
    expect(256 * KIB, 100 * MILLISECOND, 37, 0);
}

TEST(a_rare_large_request_is_work) {
    expect(4 * MIB, 20 * SECOND, 0, 3);
}

TEST(many_small_requests_are_work) {
    expect(MIB, 50 * MILLISECOND, 0, 300);
}

TEST(under_4_mib_in_all_is_nothing) {
    expect(MIB, 20 * SECOND, 0, 0);
}

MAIN(cmocka_unit_test(ten_health_checks_a_second_are_a_trickle),
     cmocka_unit_test(a_rare_large_request_is_work), cmocka_unit_test(many_small_requests_are_work),
     cmocka_unit_test(under_4_mib_in_all_is_nothing))
