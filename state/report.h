/* What a process says of itself in the state folder, and its text form. docs/architecture.md has
 * the format. */
#pragma once

#include "base/text.h"
#include "base/uuid.h"
#include "config/settings.h"

/* A figure that cannot be had. For a limit it means off, and for an age never. */
#define UNKNOWN UINT64_MAX

enum {
    STATE_VERSION = 1,
    REPORT_CAPACITY = 64 * 1024,
    REPORT_NOTE_CAPACITY = 256,
    MAX_WARNINGS = 16,
};

struct device_report {
    char name[16];                         /* its index in this process, or "host" */
    char uuid[33];                         /* as in struct uuid; empty unless it is CUDA's */
    char spill[16];                        /* "off", "untried", "on" or "failed" */
    char spill_note[REPORT_NOTE_CAPACITY]; /* completes "spill is off, because ..." */
    uint64_t live_bytes;                   /* on the device, so without what is spilled */
    uint64_t cached_bytes;                 /* that vramgov can see: see hidden_cache */
    uint64_t has_hidden_cache;             /* 0 or 1; if UNKNOWN, hidden_cache is every GPU's */
    uint64_t spilled_bytes, peak_bytes;
    uint64_t capacity_bytes, limit_bytes, resident_limit_bytes;
    uint64_t refusals, refused_bytes, refused_at_ms; /* the last two are of the latest */

    /* When the process last measured the card, what was in use there beyond its own books, and how
     * many processes were in the folder. */
    uint64_t looked_at_ms, outside_bytes, processes_at_look;
};

/* Times are since 1970. */
struct report {
    char version[16]; /* of vramgov */
    char name[SETTINGS_NAME_CAPACITY];
    char backend[16]; /* "CUDA", "Metal", "MLX" or "host" */
    char adapter[64], mode[16];
    char hidden_cache[64]; /* names a cache that is out of sight, and so counts as live */
    char settings[512];    /* as settings_describe gives them */
    uint64_t pid;          /* in its own namespace */
    uint64_t written_at_ms, worked_at_ms;
    uint64_t joined_at_ms; /* others could see it by then */
    uint64_t cache_limit_bytes;
    uint64_t is_asleep, yields; /* 0 or 1; the second says that it answers neighbours */
    uint64_t released_bytes, spill_bytes, restore_bytes, yielded_bytes; /* running totals */

    size_t warning_count; /* of settings that are wrong, doubtful or without effect */
    char warnings[MAX_WARNINGS][SETTINGS_COMPLAINT_CAPACITY];

    size_t device_count;
    struct device_report devices[MAX_DEVICES + 1];
};

/* Every text is then empty, and every figure UNKNOWN. */
void report_clear(struct report *report);
/* NULL if there is no room. */
struct device_report *report_add_device(struct report *report, const char *name);

/* Returns the length. */
size_t report_format(const struct report *report, char text[REPORT_CAPACITY]);

enum report_verdict {
    REPORT_READ,
    REPORT_OTHER_VERSION,
    REPORT_OVERSIZED,
    REPORT_DAMAGED,
};

enum report_verdict report_parse(struct span text, struct report *report);
