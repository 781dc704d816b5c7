/* Forks a thousand times while another thread works, from before it has joined the state folder.
 * Then it writes a line and stays, as do a few of its children. */
#include <cuda.h>
#include <pthread.h>
#include <stdbool.h>
#include <sys/wait.h>
#include <unistd.h>

#include "tests/support/programs/check.h"

enum {
    FORKS = 1000,
    FIRST_THAT_STAY = 20, /* these come as the mailbox is being made */
    SECONDS_FOR_A_HANG = 60,
};

static void *work(void *unused) {
    USE_PRIMARY_CONTEXT();
    for (CUdeviceptr address;; usleep(200)) {
        SUCCEEDS(cuMemAlloc(&address, 2 * MIB));
        SUCCEEDS(cuMemFree(address));
    }
    return unused;
}

/* One that stays would keep a mailbox alive, and one that exits runs the library's destructors. */
static void fork_once(bool stays) {
    pid_t child = fork();
    CHECK(child >= 0);
    if (child == 0) {
        alarm(SECONDS_FOR_A_HANG);
        exit(stays ? pause() : 0);
    }
    int status = 0;
    CHECK(stays || (waitpid(child, &status, 0) == child && status == 0));
}

int main(void) {
    alarm(SECONDS_FOR_A_HANG);
    pthread_t thread;
    CHECK(pthread_create(&thread, NULL, work, NULL) == 0);
    for (int i = 0; i < FORKS; i++)
        fork_once(i < FIRST_THAT_STAY || i % 100 == 0);
    CHECK(write(STDOUT_FILENO, "done\n", 5) == 5);
    pause();
}
