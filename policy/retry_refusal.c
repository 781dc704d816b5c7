#include "policy/retry_refusal.h"

bool retry_policy_refuses(struct retry_policy *retry_policy, struct retry_request request,
                          uint64_t ceiling_bytes) {
    uint64_t after;
    if (__builtin_add_overflow(request.held_bytes, request.size, &after))
        return false; /* the driver itself will refuse this size */
    if (request.is_retry || request.held_bytes == 0) {
        retry_policy->needed_bytes = after;
        return false;
    }
    if (request.held_bytes < retry_policy->needed_bytes)
        retry_policy->needed_bytes = request.held_bytes;
    return after - retry_policy->needed_bytes > ceiling_bytes;
}
