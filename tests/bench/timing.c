/* timing THREADS WORKLOAD...: prints the nanoseconds of a step, over all threads together. Each
 * thread has a workload of its own. The figure is the median of many short spells. */
#include <pthread.h>
#include <time.h>
#include <unistd.h>

#include "tests/bench/workload.h"
#include "tests/support/programs/check.h"

enum {
    MOST_THREADS = 16,
    SPELLS = 21,
    SPELL_NS = 2000000,
};

static struct workload workloads[MOST_THREADS];
static pthread_barrier_t barrier;
static long steps;

static double now_ns(void) {
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return (double)now.tv_sec * 1e9 + (double)now.tv_nsec;
}

static double time_spell(struct workload *workload) {
    pthread_barrier_wait(&barrier);
    double start_ns = now_ns();
    workload->step(workload, steps);
    pthread_barrier_wait(&barrier);
    return now_ns() - start_ns;
}

static void *accompany(void *workload) {
    struct workload own = *(struct workload *)workload; /* on a cache line of its own */
    workload_prepare_thread();
    for (int i = 0; i < SPELLS; i++)
        time_spell(&own);
    return NULL;
}

/* glibc's locks are cheaper until a second thread exists, and every server has one. */
static void *exist(void *unused) {
    pause();
    return unused;
}

static long steps_in_a_spell(struct workload *workload) {
    for (long count = 100;; count *= 2) {
        double start_ns = now_ns();
        workload->step(workload, count);
        if (now_ns() - start_ns >= SPELL_NS)
            return count;
    }
}

static int by_value(const void *a, const void *b) {
    return (*(const double *)a > *(const double *)b) - (*(const double *)a < *(const double *)b);
}

int main(int count, char **words) {
    long threads = count > 2 ? strtol(words[1], NULL, 10) : 0;
    CHECK(threads > 0 && threads <= MOST_THREADS);
    pthread_t others[MOST_THREADS];
    CHECK(pthread_create(&others[0], NULL, exist, NULL) == 0);
    workload_prepare(words[2]);
    for (long i = 0; i < threads; i++)
        workloads[i] = workload_of(words + 2);
    steps = steps_in_a_spell(&workloads[0]);

    CHECK(pthread_barrier_init(&barrier, NULL, threads) == 0);
    for (long i = 1; i < threads; i++)
        CHECK(pthread_create(&others[i], NULL, accompany, &workloads[i]) == 0);
    double spells_ns[SPELLS];
    for (int i = 0; i < SPELLS; i++)
        spells_ns[i] = time_spell(&workloads[0]);
    for (long i = 1; i < threads; i++)
        pthread_join(others[i], NULL);
    qsort(spells_ns, SPELLS, sizeof *spells_ns, by_value);
    printf("%.2f\n", spells_ns[SPELLS / 2] / (double)(steps * threads));
    return 0;
}
