/* OWN_FREE names a freeing function that only one allocator has. */
#include "tests/integration/host/programs/plugin.h"

#include <malloc.h>

#ifdef OWN_FREE
/* The size and flags are for jemalloc. The others take only the block, and ignore the rest. */
void OWN_FREE(void *block, size_t size, int flags);

static void release(void *block) {
    OWN_FREE(block, malloc_usable_size(block), 0);
}
#else
#define release free
#endif

const struct plugin plugin = {memalign, realloc, malloc_usable_size, release};
