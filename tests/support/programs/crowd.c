/* crowd COUNT: that many processes start to use the GPU at the same moment. Each prints its pid,
 * its role and the bytes that it has on the card, by the simulator's books. When the input ends,
 * those that are not to survive are killed, and "killed" is printed once they are dead. */
#include <cuda.h>
#include <inttypes.h>
#include <pthread.h>
#include <signal.h>
#include <sys/wait.h>
#include <unistd.h>

#include "tests/sim/cudasim.h"
#include "tests/support/programs/check.h"

enum {
    MOST_PROCESSES = 1000,
    SECONDS_FOR_A_HANG = 120,
    FOR_EVER_MS = 1000 * 1000,
};

enum role {
    SURVIVOR,
    IDLER,
    WORKER,  /* dies while it allocates */
    SPILLER, /* dies in the middle of a move */
    WRITER,  /* dies between writing a report and putting it in place */
};

static const char *const ROLE_NAMES[] = {"survivor", "idler", "worker", "spiller", "writer"};
static _Atomic enum role role;
static _Atomic int stalled_writes;

static enum role role_of(int index) {
    return index % 20 <= WRITER ? index % 20 : SURVIVOR;
}

/* Stands in for the C library's, which is how vramgov publishes. */
int renameat(int old_folder, const char *old_name, int new_folder, const char *new_name) {
    if (role == WRITER && strstr(new_name, ".report") && ++stalled_writes)
        pause();
    return renameat2(old_folder, old_name, new_folder, new_name, 0);
}

static CUdeviceptr allocate(size_t mib) {
    CUdeviceptr address;
    SUCCEEDS(cuMemAlloc(&address, mib * MIB));
    return address;
}

static void *pass_the_resident_limit(void *unused) {
    USE_PRIMARY_CONTEXT();
    allocate(16);
    return unused;
}

static void stall_in_a_move(void) {
    uint64_t copies = cudasim_calls("cuMemcpyAsync");
    cudasim_delay("cuMemcpyAsync", FOR_EVER_MS);
    pthread_t thread;
    CHECK(pthread_create(&thread, NULL, pass_the_resident_limit, NULL) == 0);
    while (cudasim_calls("cuMemcpyAsync") == copies)
        usleep(1000);
}

static void work(void) {
    SUCCEEDS(cuMemFree(allocate(2)));
    usleep(10 * 1000);
}

static _Noreturn void play(int index) {
    alarm(SECONDS_FOR_A_HANG);
    USE_PRIMARY_CONTEXT();
    allocate(2 + 2 * (size_t)(index % 7));
    role = role_of(index);
    if (role == SPILLER)
        stall_in_a_move();
    while (role == WRITER && stalled_writes == 0)
        work();
    dprintf(STDOUT_FILENO, "%d %s %" PRIu64 "\n", getpid(), ROLE_NAMES[role],
            cudasim_stat(0, "used"));
    while (role == WORKER)
        work();
    pause();
    exit(0);
}

static void start_together(pid_t *children, int count) {
    int gate[2];
    CHECK(pipe(gate) == 0);
    for (int i = 0; i < count; i++) {
        CHECK((children[i] = fork()) >= 0);
        if (children[i] == 0 && close(gate[1]) == 0 && read(gate[0], &(char){0}, 1) == 0)
            play(i);
    }
    close(gate[1]);
}

int main(int argument_count, char **arguments) {
    int count = argument_count == 2 ? (int)strtol(arguments[1], NULL, 10) : 0;
    CHECK(count > 0 && count <= MOST_PROCESSES);
    alarm(SECONDS_FOR_A_HANG);
    static pid_t children[MOST_PROCESSES];
    start_together(children, count);
    CHECK(getchar() == EOF);
    for (int i = 0; i < count; i++)
        CHECK(role_of(i) == SURVIVOR || kill(children[i], SIGKILL) == 0);
    for (int i = 0; i < count; i++)
        CHECK(role_of(i) == SURVIVOR || waitpid(children[i], NULL, 0) == children[i]);
    dprintf(STDOUT_FILENO, "killed\n");
    pause();
}
