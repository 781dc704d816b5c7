/* Works on the host. When its input ends, so does its main thread, alone. */
#include <pthread.h>

#include "tests/support/programs/check.h"

int main(void) {
    void *block = malloc(16 * MIB);
    CHECK(block);
    free(memset(block, 1, 16 * MIB));
    CHECK(getchar() == EOF);
    pthread_exit(NULL);
}
