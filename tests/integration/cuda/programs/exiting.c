/* Exits with status 7 while the worker is inside the driver, and frees from a late destructor. */
#include <cuda.h>
#include <stdbool.h>
#include <unistd.h>

#include "tests/sim/cudasim.h"
#include "tests/support/programs/check.h"

enum {
    BLOCKS = 5
};

static CUdeviceptr freed_late;

__attribute__((destructor)) static void free_late(void) {
    if (freed_late)
        printf("late free gave %d\n", (int)cuMemFree(freed_late));
}

int main(int count, char **arguments) {
    CHECK(count == 2);
    bool stuck = strcmp(arguments[1], "stuck") == 0;
    USE_PRIMARY_CONTEXT();
    if (!stuck)
        SUCCEEDS(cuMemAlloc(&freed_late, MIB));
    cudasim_delay("cuMemFree_v2", stuck ? 600000 : 30);

    CUdeviceptr blocks[BLOCKS];
    for (int i = 0; i < BLOCKS; i++)
        SUCCEEDS(cuMemAlloc(&blocks[i], MIB));
    for (int i = 0; i < BLOCKS; i++)
        SUCCEEDS(cuMemFree(blocks[i]));
    while (cudasim_calls("cuMemFree_v2") == 0)
        usleep(1000);

    if (strcmp(arguments[1], "driver_gone") == 0)
        cudasim_shut_down();
    return 7;
}
