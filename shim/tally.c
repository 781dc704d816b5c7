#include "shim/tally.h"

#include <inttypes.h>

#include "policy/text.h"
#include "shim/accounts.h"
#include "shim/adapters.h"
#include "shim/books.h"
#include "shim/config.h"
#include "shim/log.h"
#include "shim/log_line.h"
#include "shim/observer.h"
#include "shim/os/os.h"
#include "shim/usage.h"

struct tally tally;
static _Atomic uint64_t trim_count; /* which every launch reads */

void tally_note_release(enum rung rung, uint64_t bytes) {
    tally.released_bytes[rung] += bytes;
}

uint64_t tally_released_bytes(void) {
    uint64_t bytes = 0;
    for (enum rung rung = 0; rung < RUNG_COUNT; rung++)
        bytes += tally.released_bytes[rung];
    return bytes;
}

void tally_note_trim(enum rung rung) {
    if (rung == RUNG_FRAMEWORK)
        tally.has_trimmed_framework = true;
    trim_count++;
}

uint64_t tally_trim_count(void) {
    return trim_count;
}

static const char *const USE_NAMES[USE_COUNT] = {"plain",     "movable",   "pitched",
                                                 "managed",   "in pools",  "virtual",
                                                 "in arrays", "in graphs", "being freed"};

static void log_device(int device) {
    struct account account = accounts_read(device);
    const struct holding_by_use *peak = &account.budget.peak;
    if (peak->total_bytes == 0 && tally.refusals_at_limit[device] == 0)
        return;
    char text[LOG_MESSAGE_CAPACITY] = "";
    for (enum use use = 0; use < USE_COUNT; use++)
        if (peak->bytes[use] > 0)
            text_append(text, sizeof text, "%s%s %s", text[0] ? ", " : " (",
                        units_size(peak->bytes[use]).text, USE_NAMES[use]);
    text_append(text, sizeof text, "%s", text[0] ? ")" : "");
    if (account.budget.limit_bytes != UNLIMITED)
        text_append(text, sizeof text, "; %" PRIu64 " refused at the limit of %s",
                    (uint64_t)tally.refusals_at_limit[device],
                    units_size(account.limit_bytes).text);
    if (account.outside_bytes > 0)
        text_append(text, sizeof text, "; another %s was unattributed or other processes'",
                    units_size(account.outside_bytes).text);
    LOG(LOG_INFO, "peak", "device %d: held at most %s%s", device,
        units_size(peak->total_bytes).text, text);
}

static void log_peaks(void) {
    for (int device = 0; device < MOST_DEVICES; device++)
        log_device(device);
    uint64_t pinned = accounts_read(ACCOUNT_PINNED).budget.peak.total_bytes;
    uint64_t imported = accounts_read(ACCOUNT_IMPORTED).budget.peak.total_bytes;
    if (pinned > 0 || imported > 0)
        LOG(LOG_INFO, "peak", "outside the limit: at most %s of pinned host memory and %s imported",
            units_size(pinned).text, units_size(imported).text);
}

static void log_spill(void) {
    if (tally.moves + tally.moves_put_off + tally.born_spilled_bytes == 0)
        return;
    LOG(LOG_INFO, "spill",
        "spilled %s and restored %s in %" PRIu64 " moves, with %" PRIu64
        " put off; placed %s directly in host memory; held at most %s there",
        units_size(tally.spilled_bytes).text, units_size(tally.restored_bytes).text,
        (uint64_t)tally.moves, (uint64_t)tally.moves_put_off,
        units_size(tally.born_spilled_bytes).text,
        units_size(accounts_read(ACCOUNT_SPILLED).budget.peak.total_bytes).text);
}

static void log_counts(void) {
    char adapters[64] = "";
    adapters_describe(adapters, sizeof adapters);
    LOG(LOG_INFO, "exit",
        "exit: %" PRIu64 " blocks from the driver, %" PRIu64 " reused, %" PRIu64
        " refused once; released %s from own cache, %s from pools, %s from the framework; "
        "adapter: %s",
        books_entry_count(), books_reuse_count(), (uint64_t)tally.refusals,
        units_size(tally.released_bytes[RUNG_OWN_CACHE]).text,
        units_size(tally.released_bytes[RUNG_DRIVER_POOLS]).text,
        usage_show_released(tally.released_bytes[RUNG_FRAMEWORK]).text, adapters);
}

/* A signal handler may have called exit on the thread that holds the accounts' lock. */
void tally_log_summary(void) {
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
        observer_report();
}
