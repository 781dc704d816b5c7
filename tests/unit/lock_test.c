/* Locks and their ranks, conditions, the gate, and the order of fork handlers. A lost wake-up shows
 * as a test that never ends. */
#include "os/lock.h"

#include <errno.h>
#include <signal.h>
#include <sys/resource.h>

#include "os/fork.h"
#include "os/os.h"
#include "shim/runtime/gate.h"
#include "tests/unit/unit.h"

/* A second copy of the locks, which checks ranks in every build. */
#undef VRAMGOV_CHECK_LOCKS
#define VRAMGOV_CHECK_LOCKS
#define lock_take checked_take
#define lock_take_within checked_take_within
#define lock_release checked_release
#define lock_note_taking checked_note_taking
#define lock_note_release checked_note_release
#define lock_reset_all checked_reset_all
#define condition_signal checked_signal
#define condition_await_zero checked_await_zero
#define condition_count_down checked_count_down
#define wait_for_signal checked_wait_for_signal
#include "os/lock.c" /* NOLINT(bugprone-suspicious-include) */
#undef lock_take
#undef lock_take_within
#undef lock_release
#undef condition_signal
#undef condition_await_zero
#undef condition_count_down
#undef wait_for_signal

enum {
    THREADS = 8,
    ROUNDS = 100,
};

static void run_on_threads(void *(*work)(void *)) {
    pthread_t threads[THREADS];
    for (int i = 0; i < THREADS; i++)
        threads[i] = start_thread(work, NULL);
    for (int i = 0; i < THREADS; i++)
        pthread_join(threads[i], NULL);
}

/* Locks. */

static atomic_uint tickets; /* gives each thread a number */
static unsigned total;

static void *add_slowly(void *unused) {
    bool is_unbounded = tickets++ % 2;
    for (int i = 0; i < ROUNDS; i++) {
        if (is_unbounded)
            lock_take(LOCK_BLOCKS);
        else
            while (!lock_take_within(LOCK_BLOCKS, 50 * MICROSECOND))
                continue;
        unsigned seen = total;
        os_sleep(MICROSECOND);
        total = seen + 1;
        lock_release(LOCK_BLOCKS);
    }
    return unused;
}

TEST(a_lock_admits_one_thread_at_a_time_while_other_waiters_time_out) {
    run_on_threads(add_slowly);
    assert_int_equal(total, THREADS * ROUNDS);
}

TEST(a_bounded_wait_lasts_its_timeout_and_keeps_errno) {
    lock_take(LOCK_BLOCKS);
    assert_false(lock_take_within(LOCK_BLOCKS, 0));
    uint64_t start_ns = os_now_ns();
    errno = EDOM;
    assert_false(lock_take_within(LOCK_BLOCKS, 5 * MILLISECOND));
    assert_int_equal(errno, EDOM);
    assert_true(os_now_ns() - start_ns >= 5 * MILLISECOND);
    lock_release(LOCK_BLOCKS);
    assert_true(lock_take_within(LOCK_BLOCKS, 0));
}

/* Ranks. */

static bool aborts(enum lock first, enum lock second) {
    pid_t child = fork();
    if (child == 0) {
        setrlimit(RLIMIT_CORE, &(struct rlimit){0});
        close(STDERR_FILENO);
        checked_take(first);
        checked_take(second);
        _exit(0);
    }
    int status = await_child(child);
    assert_true(status == 0 || (WIFSIGNALED(status) && WTERMSIG(status) == SIGABRT));
    return status != 0;
}

TEST(a_checked_build_aborts_on_a_lock_out_of_order_or_taken_twice) {
    assert_false(aborts(LOCK_BLOCKS, LOCK_QUOTAS));
    assert_true(aborts(LOCK_QUOTAS, LOCK_BLOCKS));
    assert_true(aborts(LOCK_BLOCKS, LOCK_BLOCKS));
    assert_true(aborts(LOCK_COUNT - 1, 0));
}

TEST(a_checked_build_accepts_the_order_a_bounded_wait_and_a_released_lock) {
    for (enum lock lock = 0; lock < LOCK_COUNT; lock++)
        checked_take(lock);
    for (enum lock lock = 0; lock < LOCK_COUNT; lock++)
        checked_release(lock);
    checked_take(LOCK_QUOTAS);
    assert_true(checked_take_within(LOCK_BLOCKS, 0));
    assert_int_equal(held, UINT64_C(1) << LOCK_QUOTAS | UINT64_C(1) << LOCK_BLOCKS);
}

/* Conditions. */

static struct condition changed;
static atomic_uint turn;

static void *take_turns(void *unused) {
    unsigned first = tickets++;
    for (unsigned mine = first; mine < THREADS * ROUNDS; mine += THREADS) {
        for (struct waiter wait = {&changed, NEVER}; turn != mine;)
            wait_for_signal(&wait);
        turn++;
        condition_signal(&changed);
    }
    return unused;
}

TEST(no_signal_is_lost_among_many_waiters) {
    run_on_threads(take_turns);
    assert_int_equal(turn, THREADS * ROUNDS);
}

static void *count_down(void *count) {
    condition_count_down(&changed, count);
    return NULL;
}

TEST(a_wait_for_zero_ends_with_the_count_or_the_timeout) {
    atomic_uint count = 2;
    count_down(&count);
    assert_false(condition_await_zero(&changed, &count, MILLISECOND));
    pthread_t other = start_thread(count_down, &count);
    assert_true(condition_await_zero(&changed, &count, NEVER));
    assert_true(condition_await_zero(&changed, &count, 0));
    pthread_join(other, NULL);
}

/* The gate. */

TEST(closures_nest_and_shut_out_only_those_who_are_outside) {
    assert_true(gate_enter());
    assert_true(gate_close(GATE_INDEFINITELY, 0));
    assert_true(gate_close(GATE_INDEFINITELY, 0));
    assert_true(gate_enter());
    gate_leave();
    assert_true(gate_is_inside());
    gate_leave();
    gate_open(GATE_INDEFINITELY);
    assert_false(gate_enter());
    gate_open(GATE_INDEFINITELY);
    assert_false(gate_enter_if_governed());
    assert_true(gate_enter());
}

TEST(a_capture_admits_what_a_brief_closure_does_not) {
    assert_true(gate_close(GATE_INDEFINITELY, 0));
    assert_true(gate_enter_beside_captures());
    gate_leave();
    assert_true(gate_close(GATE_BRIEFLY, 0));
    assert_false(gate_enter_beside_captures());
    assert_false(gate_is_inside());
}

static atomic_uint yet_to_enter = 1, yet_to_dismiss = 1;
static atomic_bool has_left;

static void *stay_inside(void *unused) {
    gate_enter();
    count_down(&yet_to_enter);
    condition_await_zero(&changed, &yet_to_dismiss, NEVER);
    has_left = true;
    gate_leave();
    return unused;
}

TEST(closing_waits_for_a_thread_inside) {
    pthread_t other = start_thread(stay_inside, NULL);
    condition_await_zero(&changed, &yet_to_enter, NEVER);
    assert_false(gate_close(GATE_INDEFINITELY, MILLISECOND));
    count_down(&yet_to_dismiss);
    assert_true(gate_close(GATE_INDEFINITELY, NEVER));
    assert_true(has_left);
    pthread_join(other, NULL);
}

static atomic_uint inside, intrusions, early_refusals;

/* An entry may fail only after it has waited 2 s for a brief closure. */
static void *enter_and_close(void *unused) {
    for (int i = 0; i < ROUNDS; i++) {
        uint64_t start_ns = os_now_ns();
        if (gate_enter()) {
            inside++;
            os_sleep(MICROSECOND);
            inside--;
            gate_leave();
        } else {
            early_refusals += os_now_ns() - start_ns < 2 * SECOND;
        }
        gate_close(GATE_BRIEFLY, NEVER);
        os_sleep(MICROSECOND);
        intrusions += inside;
        gate_open(GATE_BRIEFLY);
    }
    return unused;
}

TEST(a_brief_closure_makes_others_wait_outside) {
    run_on_threads(enter_and_close);
    assert_int_equal(intrusions, 0);
    assert_int_equal(early_refusals, 0);
}

/* Fork. */

static char calls[256];

#define HANDLER(name)                                                                              \
    static void name(void) {                                                                       \
        text_append(calls, sizeof calls, " " #name);                                               \
    }
#define STAGE(name)                                                                                \
    HANDLER(prepare_##name)                                                                        \
    HANDLER(parent_##name)                                                                         \
    HANDLER(child_##name)                                                                          \
    static const struct fork_handlers name##_handlers = {prepare_##name, parent_##name,            \
                                                         child_##name}

STAGE(framework);
STAGE(process);
STAGE(host);
HANDLER(prepare_library)

#define PREPARED " prepare_framework prepare_library prepare_process prepare_host"

TEST(stages_run_once_in_order_and_only_the_frameworks_prepares_before_a_library) {
    assert_true(fork_register(FORK_PROCESS, &process_handlers));
    assert_int_equal(pthread_atfork(prepare_library, NULL, NULL), 0);
    assert_true(fork_register(FORK_HOST_CACHE, &host_handlers));
    assert_true(fork_register(FORK_FRAMEWORK, &framework_handlers));
    assert_true(fork_register(FORK_FRAMEWORK, &framework_handlers));
    for (int round = 0; round < 2; round++) {
        calls[0] = '\0';
        pid_t child = fork();
        if (child == 0)
            _exit(strcmp(calls, PREPARED " child_host child_process child_framework") != 0);
        assert_string_equal(calls, PREPARED " parent_host parent_process parent_framework");
        assert_int_equal(await_child(child), 0);
    }
}

static bool was_lock_free;

static void try_lock(void) {
    was_lock_free = lock_take_within(LOCK_BLOCKS, 0);
}

TEST(a_childs_locks_are_free_before_its_first_handler) {
    static const struct fork_handlers HANDLERS = {.child = try_lock};
    assert_true(fork_register(FORK_HOST_CACHE, &HANDLERS));
    lock_take(LOCK_BLOCKS);
    pid_t child = fork();
    if (child == 0)
        _exit(!was_lock_free);
    assert_int_equal(await_child(child), 0);
    assert_false(lock_take_within(LOCK_BLOCKS, 0));
}

MAIN(cmocka_unit_test(a_lock_admits_one_thread_at_a_time_while_other_waiters_time_out),
     cmocka_unit_test(a_bounded_wait_lasts_its_timeout_and_keeps_errno),
     cmocka_unit_test(a_checked_build_aborts_on_a_lock_out_of_order_or_taken_twice),
     cmocka_unit_test(a_checked_build_accepts_the_order_a_bounded_wait_and_a_released_lock),
     cmocka_unit_test(no_signal_is_lost_among_many_waiters),
     cmocka_unit_test(a_wait_for_zero_ends_with_the_count_or_the_timeout),
     cmocka_unit_test(closures_nest_and_shut_out_only_those_who_are_outside),
     cmocka_unit_test(a_capture_admits_what_a_brief_closure_does_not),
     cmocka_unit_test(closing_waits_for_a_thread_inside),
     cmocka_unit_test(a_brief_closure_makes_others_wait_outside),
     cmocka_unit_test(stages_run_once_in_order_and_only_the_frameworks_prepares_before_a_library),
     cmocka_unit_test(a_childs_locks_are_free_before_its_first_handler))
