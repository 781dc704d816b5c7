#include "shim/host/residency.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <unistd.h>

#include "shim/host/pages.h"
#include "shim/os/linux.h"

enum {
    BATCH_BYTES = 1024, /* on the stack of a thread that may have little */
    PRESENT_BIT = 63,   /* of an entry in the page map */
};

static uint64_t count_with_mincore(uint64_t first, uint64_t end) {
    unsigned char states[BATCH_BYTES];
    uint64_t resident = 0;
    for (uint64_t page = first; page < end; page += COUNT_OF(states)) {
        uint64_t count = units_least(end - page, COUNT_OF(states));
        if (mincore((void *)(page * pages_size()), count * pages_size(), states) != 0)
            break;
        for (uint64_t i = 0; i < count; i++)
            resident += states[i] & 1;
    }
    return resident;
}

/* Another thread may close the descriptor and be given its number. No other file can be read at
 * such an offset, so one that cannot is left open. */
static uint64_t count_in_page_map(uint64_t first, uint64_t end) {
    uint64_t entries[BATCH_BYTES / sizeof(uint64_t)], resident = 0;
    int file = open("/proc/thread-self/pagemap", O_RDONLY | O_CLOEXEC);
    for (uint64_t page = first; page < end; page += COUNT_OF(entries)) {
        uint64_t count = units_least(end - page, COUNT_OF(entries));
        size_t length = count * sizeof *entries;
        if (pread(file, entries, length, (off_t)(page * sizeof *entries)) != (ssize_t)length)
            return resident;
        for (uint64_t i = 0; i < count; i++)
            resident += entries[i] >> PRESENT_BIT;
    }
    close(file);
    return resident;
}

/* systemd's usual filter, @system-service, kills a process that calls mincore. */
uint64_t residency_bytes(struct extent pages) {
    uint64_t first = pages.start / pages_size(), end = extent_end(pages) / pages_size();
    struct os_manners manners = os_tread_softly();
    uint64_t resident =
        os_may_try_any_call() ? count_with_mincore(first, end) : count_in_page_map(first, end);
    os_tread_as_before(manners);
    return resident * pages_size();
}

bool residency_has(uint64_t address) {
    return residency_bytes((struct extent){address & -pages_size(), pages_size()}) > 0;
}
