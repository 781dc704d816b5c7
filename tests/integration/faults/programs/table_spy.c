/* Preloaded beside vramgov, which calls fchmod as it writes a report. Says whether that thread can
 * see a descriptor of the program's. */
#include <fcntl.h>
#include <stdio.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <unistd.h>

enum {
    PROGRAMS_OWN = 77
};

__attribute__((constructor)) static void open_one(void) {
    dup2(STDERR_FILENO, PROGRAMS_OWN);
}

int fchmod(int descriptor, mode_t mode) {
    fputs(fcntl(PROGRAMS_OWN, F_GETFD) < 0 ? "own table\n" : "shared table\n", stderr);
    return (int)syscall(SYS_fchmod, descriptor, mode);
}
