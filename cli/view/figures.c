#include "cli/view/figures.h"

#include <string.h>

#include "cli/heap.h"

struct amounts figures_plus(struct amounts a, struct amounts b) {
    return (struct amounts){add_sat(a.live, b.live), add_sat(a.cached, b.cached),
                            add_sat(a.spilled, b.spilled),
                            add_sat(a.visible_cached, b.visible_cached)};
}

uint64_t figures_total(struct amounts amounts) {
    uint64_t parts[] = {amounts.live, amounts.visible_cached, amounts.spilled}, total = 0;
    for (size_t i = 0; i < COUNT_OF(parts); i++)
        total = add_sat(total, parts[i] == UNKNOWN ? 0 : parts[i]);
    return total;
}

bool figures_has_refused(const struct device_report *device) {
    return device->refusals != 0 && device->refused_at_ms != UNKNOWN;
}

struct amounts figures_of_device(const struct report *report, const struct device_report *device) {
    bool is_hidden = device->has_hidden_cache == UNKNOWN
                         ? report->hidden_cache[0] != '\0' && strcmp(device->name, "host") != 0
                         : device->has_hidden_cache != 0;
    return (struct amounts){device->live_bytes, is_hidden ? UNKNOWN : device->cached_bytes,
                            device->spilled_bytes, device->cached_bytes};
}

struct amounts figures_of_process(const struct report *report) {
    struct amounts sum = {.cached = report->hidden_cache[0] != '\0' ? UNKNOWN : 0};
    for (size_t i = 0; i < report->device_count; i++)
        sum = figures_plus(sum, figures_of_device(report, &report->devices[i]));
    return sum;
}

uint64_t figures_age(const struct survey *survey, uint64_t at_ms) {
    return at_ms == UNKNOWN ? UNKNOWN : sub_sat(survey->now_ms, at_ms);
}

const struct card_use *figures_card_of(struct cards cards, const struct device_report *device) {
    for (size_t i = 0; i < cards.count; i++)
        if (strcmp(cards.items[i].digits, device->uuid) == 0)
            return &cards.items[i];
    return NULL;
}

static struct card_use new_card(const char *digits) {
    struct card_use card = {.capacity = UNKNOWN};
    text_append(card.digits, sizeof card.digits, "%s", digits);
    if (strspn(digits, "0123456789abcdef") == sizeof card.digits - 1)
        text_append(card.uuid, sizeof card.uuid, "GPU-%.8s-%.4s-%.4s-%.4s-%s", digits, digits + 8,
                    digits + 12, digits + 16, digits + 20);
    else
        text_append(card.uuid, sizeof card.uuid, "%s", digits);
    return card;
}

static void add_device(struct cards *cards, const struct report *report,
                       const struct device_report *device) {
    struct card_use *card = (struct card_use *)figures_card_of(*cards, device);
    if (!card)
        *(card = &cards->items[cards->count++]) = new_card(device->uuid);
    card->amounts = figures_plus(card->amounts, figures_of_device(report, device));
    if (device->capacity_bytes != UNKNOWN)
        card->capacity = device->capacity_bytes;
    if (device->looked_at_ms != UNKNOWN && device->outside_bytes != UNKNOWN &&
        (!card->latest_look || device->looked_at_ms > card->latest_look->looked_at_ms))
        card->latest_look = device;
}

static uint64_t held_by_others(const struct survey *survey, const struct device_report *looker) {
    uint64_t bytes = 0;
    for (size_t i = 0; i < survey->count; i++) {
        const struct report *report = survey->processes[i].report;
        for (size_t j = 0; j < report->device_count; j++) {
            const struct device_report *device = &report->devices[j];
            if (device != looker && strcmp(device->uuid, looker->uuid) == 0)
                bytes = add_sat(bytes, add_sat(device->live_bytes, device->cached_bytes));
        }
    }
    return bytes;
}

/* Those that came later do not make up for one that has gone. */
static size_t survivors_of(const struct survey *survey, const struct device_report *look) {
    size_t count = survey->unreadable_count;
    for (size_t i = 0; i < survey->count; i++) {
        const struct report *report = survey->processes[i].report;
        bool is_looker = (uintptr_t)look - (uintptr_t)report < sizeof *report;
        count += is_looker || report->joined_at_ms <= look->looked_at_ms;
    }
    return count;
}

/* The memory of a process that has ended since the look would seem to be unattributed. */
static uint64_t unattributed(const struct survey *survey, const struct device_report *look) {
    if (!look || survivors_of(survey, look) < look->processes_at_look)
        return UNKNOWN;
    uint64_t others = held_by_others(survey, look);
    return others == UNKNOWN ? UNKNOWN : sub_sat(look->outside_bytes, others);
}

static int by_uuid(const void *a, const void *b) {
    return strcmp(((const struct card_use *)a)->uuid, ((const struct card_use *)b)->uuid);
}

struct cards figures_of_cards(const struct survey *survey) {
    struct cards cards = {heap_array(survey_device_count(survey), sizeof *cards.items)};
    for (size_t i = 0; i < survey->count; i++) {
        const struct report *report = survey->processes[i].report;
        for (size_t j = 0; j < report->device_count; j++)
            if (report->devices[j].uuid[0] != '\0')
                add_device(&cards, report, &report->devices[j]);
    }
    for (size_t i = 0; i < cards.count; i++)
        cards.items[i].unattributed = unattributed(survey, cards.items[i].latest_look);
    qsort(cards.items, cards.count, sizeof *cards.items, by_uuid);
    return cards;
}
