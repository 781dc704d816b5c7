/* Preloaded into a server that cannot be asked for the simulator's books. Prints them as a line of
 * JSON for each byte on stdin, and when the process exits or crashes. */
#include <inttypes.h>
#include <pthread.h>
#include <signal.h>
#include <stdio.h>
#include <unistd.h>

#include "tests/sim/cudasim.h"

__attribute__((destructor)) static void print_books(void) {
    dprintf(STDOUT_FILENO,
            "{\"peak\": %" PRIu64 ", \"held\": %" PRIu64 ", \"allocations\": %" PRIu64 "}\n",
            cudasim_stat(0, "peak") >> 20, cudasim_stat(0, "used") >> 20,
            cudasim_stat(0, "allocations"));
}

/* The server crashes in its own code, where this thread does not hold the simulator's lock. */
static void print_and_crash(int number) {
    print_books();
    raise(number);
}

static void *answer(void *unused) {
    for (char byte; read(STDIN_FILENO, &byte, 1) == 1;)
        print_books();
    return unused;
}

__attribute__((constructor)) static void start(void) {
    struct sigaction once = {.sa_handler = print_and_crash, .sa_flags = SA_RESETHAND};
    sigaction(SIGABRT, &once, NULL);
    sigaction(SIGSEGV, &once, NULL);
    pthread_t thread;
    pthread_create(&thread, NULL, answer, NULL);
}
