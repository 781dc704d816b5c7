/* A stand-in for cuDNN, for frameworks that open it by name and want a handle before they start.
 * It has no operations, so a model that needs one fails at the lookup. */
#include <stddef.h>

#include "tests/sim/standin.h"

CREATES(cudnnCreate)
SUCCEEDS(cudnnDestroy)
SUCCEEDS(cudnnSetStream)

enum {
    MAJOR = 9,
    MINOR = 28,
    PATCH = 1
};

size_t cudnnGetVersion(void) {
    return MAJOR * 10000 + MINOR * 100 + PATCH;
}

/* `which` is a libraryPropertyType. */
int cudnnGetProperty(int which, int *value) {
    *value = (int[]){MAJOR, MINOR, PATCH}[which];
    return SUCCESS;
}
