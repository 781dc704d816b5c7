/* Objects whose addresses serve as handles. The last handle to die is the next to be issued, which
 * exposes a caller that remembers one for too long. */
#include "tests/sim/driver/sim.h"

struct spare {
    struct spare *next;
};

void *recycler_take(struct recycler *recycler, size_t size) {
    struct spare *spare = recycler->spares;
    if (!spare)
        return new_object(size);
    recycler->spares = spare->next;
    return memset(spare, 0, size);
}

void recycler_give(struct recycler *recycler, void *object) {
    struct spare *spare = object;
    LL_PREPEND(recycler->spares, spare);
}
