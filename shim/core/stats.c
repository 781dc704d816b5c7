#include "shim/core/stats.h"

#include <inttypes.h>

#include "base/text.h"
#include "base/units.h"
#include "config/settings.h"
#include "os/os.h"
#include "policy/budget.h"
#include "policy/reclaim_order.h"
#include "shim/core/accounts.h"
#include "shim/core/adapters.h"
#include "shim/core/blocks.h"
#include "shim/core/dry_run.h"
#include "shim/core/usage.h"
#include "shim/runtime/config.h"
#include "shim/runtime/log.h"

struct stats stats;
static _Atomic uint64_t trim_count; /* which every launch reads */

void stats_note_release(enum tier tier, uint64_t bytes) {
    stats.released_bytes[tier] += bytes;
}

uint64_t stats_released_bytes(void) {
    uint64_t bytes = 0;
    for (enum tier tier = 0; tier < TIER_COUNT; tier++)
        bytes += stats.released_bytes[tier];
    return bytes;
}

void stats_note_trim(enum tier tier) {
    if (tier == TIER_FRAMEWORK)
        stats.has_trimmed_framework = true;
    trim_count++;
}

uint64_t stats_trim_count(void) {
    return trim_count;
}

static const char *const USE_NAMES[USE_COUNT] = {"plain",     "movable",   "pitched",
                                                 "managed",   "in pools",  "virtual",
                                                 "in arrays", "in graphs", "being freed"};

static void log_device(int device) {
    struct account account = accounts_read(device);
    const struct bytes_by_use *peak = &account.budget.peak;
    if (peak->total_bytes == 0 && stats.refusals_at_limit[device] == 0)
        return;
    char text[LOG_MESSAGE_CAPACITY] = "";
    for (enum use use = 0; use < USE_COUNT; use++)
        if (peak->bytes[use] > 0)
            text_append(text, sizeof text, "%s%s %s", text[0] ? ", " : " (",
                        units_size(peak->bytes[use]).text, USE_NAMES[use]);
    text_append(text, sizeof text, "%s", text[0] ? ")" : "");
    if (account.budget.limit_bytes != UNLIMITED)
        text_append(text, sizeof text, "; %" PRIu64 " refused at the limit of %s",
                    (uint64_t)stats.refusals_at_limit[device],
                    units_size(account.limit_bytes).text);
    if (account.outside_bytes > 0)
        text_append(text, sizeof text, "; another %s was unattributed or other processes'",
                    units_size(account.outside_bytes).text);
    LOG(LOG_INFO, "peak", "device %d: held at most %s%s", device,
        units_size(peak->total_bytes).text, text);
}

static void log_peaks(void) {
    for (int device = 0; device < MAX_DEVICES; device++)
        log_device(device);
    uint64_t pinned = accounts_read(ACCOUNT_PINNED).budget.peak.total_bytes;
    uint64_t imported = accounts_read(ACCOUNT_IMPORTED).budget.peak.total_bytes;
    if (pinned > 0 || imported > 0)
        LOG(LOG_INFO, "peak", "outside the limit: at most %s of pinned host memory and %s imported",
            units_size(pinned).text, units_size(imported).text);
}

static void log_spill(void) {
    if (stats.moves + stats.moves_put_off + stats.born_spilled_bytes == 0)
        return;
    LOG(LOG_INFO, "spill",
        "spilled %s and restored %s in %" PRIu64 " moves, with %" PRIu64
        " put off; placed %s directly in host memory; held at most %s there",
        units_size(stats.spilled_bytes).text, units_size(stats.restored_bytes).text,
        (uint64_t)stats.moves, (uint64_t)stats.moves_put_off,
        units_size(stats.born_spilled_bytes).text,
        units_size(accounts_read(ACCOUNT_SPILLED).budget.peak.total_bytes).text);
}

static void log_counts(void) {
    char adapters[64] = "";
    adapters_describe(adapters, sizeof adapters);
    LOG(LOG_INFO, "exit",
        "exit: %" PRIu64 " blocks from the driver, %" PRIu64 " reused, %" PRIu64
        " refused once; released %s from own cache, %s from pools, %s from the framework; "
        "adapter: %s",
        blocks_entry_count(), blocks_reuse_count(), (uint64_t)stats.refusals,
        units_size(stats.released_bytes[TIER_OWN_CACHE]).text,
        units_size(stats.released_bytes[TIER_POOLS]).text,
        usage_show_released(stats.released_bytes[TIER_FRAMEWORK]).text, adapters);
}

/* A signal handler may have called exit on the thread that holds the accounts' lock. */
void stats_log_summary(void) {
    if (!os_await(accounts_are_unlocked, 100 * MILLISECOND)) {
        log_counts();
        return;
    }
    log_peaks();
    log_spill();
    if (usage_hidden_cache())
        LOG(LOG_INFO, "peak", "how much was cached is unknown: %s is out of sight",
            usage_hidden_cache());
    log_counts();
    if (config()->mode == MODE_OBSERVE)
        dry_run_report();
}
