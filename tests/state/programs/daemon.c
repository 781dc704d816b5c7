/* daemon start|work|silence: a program of one thread, on the host library, that does to its
 * descriptors what daemons do. It ends with status 0 if none of its own was touched. */
#include <fcntl.h>
#include <stdbool.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <unistd.h>

#include "tests/preload/programs/check.h"

static void work(void) {
    char *block = malloc(8 * MIB);
    CHECK(block);
    block[4 * MIB] = 1;
    free(block);
}

static void close_all_and_open_own(unsigned pause_us) {
    struct stat facts;
    for (int descriptor = 3; descriptor < 8; descriptor++)
        close(descriptor);
    CHECK(open("/dev/null", O_RDONLY) == 3);
    CHECK(open("/dev/null", O_RDONLY) == 4);
    usleep(pause_us);
    for (int descriptor = 3; descriptor <= 4; descriptor++)
        CHECK(fstat(descriptor, &facts) == 0 && S_ISCHR(facts.st_mode));
}

/* Just when vramgov opens its mailbox. */
static void at_the_start(void) {
    for (unsigned round = 0; round < 40; round++) {
        int status = -1;
        if (fork() == 0) {
            work();
            usleep(10 * round);
            close_all_and_open_own(2000);
            exit(0);
        }
        CHECK(wait(&status) > 0 && status == 0);
    }
}

/* The test reads the status meanwhile, and then closes this program's input. */
static bool goes_on(void) {
    char byte;
    return read(STDIN_FILENO, &byte, 1) != 0;
}

int main(int count, char **arguments) {
    CHECK(count == 2 && fcntl(STDIN_FILENO, F_SETFL, O_NONBLOCK) == 0);
    if (strcmp(arguments[1], "start") == 0) {
        at_the_start();
        return 0;
    }
    bool is_silent = strcmp(arguments[1], "silence") == 0;
    if (is_silent)
        close(STDOUT_FILENO);
    for (work(); goes_on();) {
        if (is_silent)
            CHECK(write(STDOUT_FILENO, "noise\n", 6) < 0);
        else
            close_all_and_open_own(0);
    }
    return 0;
}
