/* Linked into the library when it is built with TSan, which knows of only one table of descriptors.
 * It would take a number in a thread's own table for the program's, and report a race. So this
 * build does as on a kernel that cannot give a thread its own. */
#include <errno.h>

int __wrap_close_range(unsigned first, unsigned last, int flags) {
    (void)first, (void)last, (void)flags;
    errno = ENOSYS;
    return -1;
}
