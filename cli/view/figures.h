/* What follows from the reports. Any figure may be UNKNOWN, and then so is a sum that has it. */
#pragma once

#include "cli/survey.h"

struct amounts {
    uint64_t live, cached, spilled;
    uint64_t visible_cached; /* known even where a framework hides its cache */
};

struct amounts figures_plus(struct amounts a, struct amounts b);
struct amounts figures_of_device(const struct report *report, const struct device_report *device);
struct amounts figures_of_process(const struct report *report);
/* Of the parts that are known. */
uint64_t figures_total(struct amounts amounts);

bool figures_has_refused(const struct device_report *device);

/* Milliseconds since then. Never negative. */
uint64_t figures_age(const struct survey *survey, uint64_t at_ms);

/* A GPU that has a UUID, with all the processes on it. */
struct card_use {
    char digits[33]; /* as in the reports */
    char uuid[48];   /* as nvidia-smi writes it */
    struct amounts amounts;
    uint64_t capacity, unattributed;
    const struct device_report *latest_look; /* or NULL */
};

struct cards {
    struct card_use *items; /* in the order of their UUIDs; the caller frees them */
    size_t count;
};

struct cards figures_of_cards(const struct survey *survey);
/* NULL for a device that has no UUID. */
const struct card_use *figures_card_of(struct cards cards, const struct device_report *device);
