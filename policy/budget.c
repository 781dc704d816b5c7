#include "policy/budget.h"

#include "base/units.h"

/* Small tensors pin PyTorch's large segments. On random shapes, 30% failed up to 6% of requests,
 * 50% hardly any, and 60% none. */
#define HEADROOM_PERCENT 60
#define SUGGESTION_STEP (64 * MIB)

uint64_t budget_committed_bytes(const struct budget *budget) {
    return budget->held.total_bytes + budget->reserved_bytes;
}

uint64_t budget_shortfall(const struct budget *budget, uint64_t bytes) {
    return sub_sat(add_sat(budget_committed_bytes(budget), bytes), budget->limit_bytes);
}

uint64_t budget_try_reserve(struct budget *budget, uint64_t bytes) {
    uint64_t shortfall = bytes > 0 ? budget_shortfall(budget, bytes) : 0;
    if (shortfall == 0)
        budget->reserved_bytes += bytes;
    return shortfall;
}

void budget_unreserve(struct budget *budget, uint64_t bytes) {
    budget->reserved_bytes -= bytes;
}

void budget_charge(struct budget *budget, enum use use, uint64_t bytes) {
    budget->held.bytes[use] += bytes;
    budget->held.total_bytes += bytes;
    if (budget->held.total_bytes > budget->peak.total_bytes)
        budget->peak = budget->held;
}

void budget_refund(struct budget *budget, enum use use, uint64_t bytes) {
    budget->held.bytes[use] -= bytes;
    budget->held.total_bytes -= bytes;
}

struct card budget_view(const struct budget *budget, struct card real, uint64_t own_cache_bytes) {
    uint64_t total = min_u64(real.total_bytes, budget->limit_bytes);
    uint64_t freed = own_cache_bytes + budget->held.bytes[USE_LEAVING];
    uint64_t allowed = budget->limit_bytes == UNLIMITED
                           ? total
                           : sub_sat(total, sub_sat(budget_committed_bytes(budget), freed));
    return (struct card){total, min_u64(allowed, real.free_bytes + own_cache_bytes)};
}

uint64_t budget_suggested_limit(uint64_t live_peak_bytes, uint64_t overhead_bytes) {
    uint64_t headroom = live_peak_bytes * HEADROOM_PERCENT / 100;
    return round_up(live_peak_bytes + (headroom > overhead_bytes ? headroom : overhead_bytes),
                    SUGGESTION_STEP);
}
