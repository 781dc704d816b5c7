#include "base/rate_limit.h"

#include "base/units.h"

bool rate_admits(struct rate *rate, uint64_t now_ns, unsigned per_second, unsigned *dropped) {
    if (now_ns >= rate->window_ends_ns) {
        rate->window_ends_ns = now_ns + SECOND;
        rate->admitted = 0;
    }
    if (rate->admitted >= per_second) {
        rate->dropped++;
        return false;
    }
    rate->admitted++;
    *dropped = rate->dropped;
    rate->dropped = 0;
    return true;
}
