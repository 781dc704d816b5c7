/* CUDASIM_SHARED: processes that name the same file share the cards' capacity.
 *
 * The file is an array of slots. A process holds a record lock on its own for life, so a dead
 * process's memory is free at once. Slot 0 is only ever locked, and guards the rest. */
#include <fcntl.h>
#include <unistd.h>

#include "tests/sim/driver/sim.h"

struct slot {
    uint64_t used[MOST_DEVICES];
};

static int file = -1;
static off_t own_slot;

static struct flock range_of(off_t slot, short type) {
    return (struct flock){
        .l_type = type, .l_start = slot * (off_t)sizeof(struct slot), .l_len = sizeof(struct slot)};
}

static bool lock_slot(off_t slot, int command, short type) {
    struct flock range = range_of(slot, type);
    return fcntl(file, command, &range) == 0;
}

static bool is_held_by_another(off_t slot) {
    struct flock range = range_of(slot, F_WRLCK);
    return fcntl(file, F_GETLK, &range) == 0 && range.l_type != F_UNLCK;
}

static bool read_slot(off_t index, struct slot *slot) {
    return pread(file, slot, sizeof *slot, index * (off_t)sizeof *slot) == sizeof *slot;
}

static void write_own_slot(const struct slot *slot) {
    if (pwrite(file, slot, sizeof *slot, own_slot * (off_t)sizeof *slot) != sizeof *slot)
        die("cannot write CUDASIM_SHARED");
}

static bool open_file(void) {
    const char *path = file < 0 ? getenv("CUDASIM_SHARED") : NULL;
    if (path && *path && (file = open(path, O_RDWR | O_CREAT | O_CLOEXEC, 0600)) < 0)
        die("cannot open CUDASIM_SHARED=%s", path);
    return file >= 0;
}

static void claim_slot(void) {
    do
        own_slot++;
    while (!lock_slot(own_slot, F_SETLK, F_WRLCK));
    write_own_slot(&(struct slot){0});
}

uint64_t shared_use_by_others(int card) {
    uint64_t others = 0;
    struct slot slot;
    for (off_t index = 1; open_file() && read_slot(index, &slot); index++)
        others += is_held_by_another(index) ? slot.used[card] : 0;
    return others;
}

uint64_t shared_begin(int card) {
    if (!open_file())
        return 0;
    while (!lock_slot(0, F_SETLKW, F_WRLCK))
        continue; /* interrupted by a signal */
    if (own_slot == 0)
        claim_slot();
    return shared_use_by_others(card);
}

void shared_end(int card, uint64_t used_here) {
    static struct slot own;
    if (file < 0)
        return;
    own.used[card] = used_here;
    write_own_slot(&own);
    lock_slot(0, F_SETLK, F_UNLCK);
}
