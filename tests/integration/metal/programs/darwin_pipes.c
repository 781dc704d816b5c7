/* Darwin's rule for a broken pipe, on Linux: unless the descriptor is flagged, the signal goes to
 * the whole process. The linker's --wrap sends calls here. One descriptor is enough. */
#include "tests/integration/metal/programs/darwin_pipes.h"

#include <errno.h>
#include <poll.h>
#include <signal.h>
#include <unistd.h>

int darwin_fcntl(int descriptor, int command, int value) __asm__("__wrap_fcntl");
ssize_t darwin_write(int descriptor, const void *bytes, size_t length) __asm__("__wrap_write");
ssize_t linux_write(int descriptor, const void *bytes, size_t length) __asm__("__real_write");

static int is_flagged;

int darwin_fcntl(int descriptor, int command, int value) {
    (void)descriptor;
    if (command == F_SETNOSIGPIPE)
        is_flagged = value;
    return command == F_GETNOSIGPIPE ? is_flagged : 0;
}

ssize_t darwin_write(int descriptor, const void *bytes, size_t length) {
    struct pollfd stream = {descriptor, POLLOUT};
    if (poll(&stream, 1, 0) != 1 || !(stream.revents & POLLERR))
        return linux_write(descriptor, bytes, length);
    if (!is_flagged)
        kill(getpid(), SIGPIPE);
    errno = EPIPE;
    return -1;
}
