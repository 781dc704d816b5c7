#include "policy/growth.h"

bool growth_refuses(struct growth *growth, struct growth_request request, uint64_t ceiling_bytes) {
    uint64_t after;
    if (__builtin_add_overflow(request.held_bytes, request.size, &after))
        return false; /* the driver will refuse it in earnest */
    if (request.is_retry || request.held_bytes == 0) {
        growth->needed_bytes = after;
        return false;
    }
    if (request.held_bytes < growth->needed_bytes)
        growth->needed_bytes = request.held_bytes;
    return after - growth->needed_bytes > ceiling_bytes;
}
