#include "cli/view/prometheus.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#include "cli/view/figures.h"

struct process_samples {
    uint64_t info, responding, idle_ms, cache_limit, released, spill, restore, yielded;
};

struct device_samples {
    uint64_t live, cached, spilled, peak, limit, resident_limit, refusals;
};

/* Its name tells its type and its scale, as Prometheus has it. */
struct family {
    const char *name;
    size_t offset;
    const char *help;
};

#define PROCESS(member) offsetof(struct process_samples, member)
#define DEVICE(member) offsetof(struct device_samples, member)
#define CARD(member) offsetof(struct card_use, member)

static const struct family COUNT_FAMILY = {"processes", 0, "Governed processes."};

static const struct family PROCESS_FAMILIES[] = {
    {"process_info", PROCESS(info), "Always 1. The labels say how the process is governed."},
    {"responding", PROCESS(responding), "1 if the process answered; 0 if its figures are old."},
    {"idle_seconds", PROCESS(idle_ms), "Time since the process last worked."},
    {"cache_limit_bytes", PROCESS(cache_limit), "Ceiling on cached memory."},
    {"released_bytes_total", PROCESS(released), "Cached memory that was given back."},
    {"spill_bytes_total", PROCESS(spill), "Live memory that was moved to the host."},
    {"restore_bytes_total", PROCESS(restore), "Spilled memory that was moved back."},
    {"yielded_bytes_total", PROCESS(yielded), "Memory that was given up to share the card."},
};

static const struct family DEVICE_FAMILIES[] = {
    {"live_bytes", DEVICE(live), "Memory that the program holds on the device."},
    {"cached_bytes", DEVICE(cached), "Memory that is freed, but kept for reuse."},
    {"spilled_bytes", DEVICE(spilled), "Memory that the program holds, moved to the host."},
    {"peak_bytes", DEVICE(peak), "The most that the process has held on the device."},
    {"limit_bytes", DEVICE(limit), "The hard limit."},
    {"resident_limit_bytes", DEVICE(resident_limit), "The size above which memory is spilled."},
    {"refusals_total", DEVICE(refusals), "Allocations that were refused."},
};

static const struct family CARD_FAMILIES[] = {
    {"card_capacity_bytes", CARD(capacity), "The card's memory."},
    {"card_unattributed_bytes", CARD(unattributed),
     "Memory in use on the card that is neither live nor cached in a governed process."},
};

static void write_heading(FILE *stream, const struct family *family) {
    fprintf(stream, "# HELP vramgov_%s %s\n# TYPE vramgov_%s %s\n", family->name, family->help,
            family->name, strstr(family->name, "_total") ? "counter" : "gauge");
}

/* The format has only three escapes, so another control character becomes the text \x1b. */
static void write_label(FILE *stream, const char *start, const char *value) {
    fprintf(stream, "%s=\"", start);
    for (size_t length; *value != '\0'; value += length ? length : 1) {
        length = text_printable_length(value);
        if (*value == '\n')
            fputs("\\n", stream);
        else if (length == 0)
            fprintf(stream, "\\\\x%02x", (unsigned char)*value);
        else
            fprintf(stream, "%s%.*s", strchr("\"\\", *value) ? "\\" : "", (int)length, value);
    }
    fputc('"', stream);
}

static uint64_t value_of(const struct family *family, const void *samples) {
    return *(const uint64_t *)((const char *)samples + family->offset);
}

static void start_sample(FILE *stream, const struct family *family, const struct process *process) {
    fprintf(stream, "vramgov_%s", family->name);
    write_label(stream, "{name", process->report->name);
    fprintf(stream, ",pid=\"%" PRIu64 "\",id=\"%s\"", process->pid, process->id.digits);
}

static void end_sample(FILE *stream, const struct family *family, uint64_t value) {
    if (strstr(family->name, "_seconds"))
        fprintf(stream, "} %" PRIu64 ".%03" PRIu64 "\n", value / 1000, value % 1000);
    else
        fprintf(stream, "} %" PRIu64 "\n", value);
}

static void write_process(FILE *stream, const struct family *family, const struct survey *survey,
                          const struct process *process) {
    const struct report *report = process->report;
    struct process_samples samples = {
        1,
        process->response == RESPONSE_NOT_ASKED ? UNKNOWN : process->response == RESPONSE_GIVEN,
        figures_age(survey, report->worked_at_ms),
        report->cache_limit_bytes,
        report->released_bytes,
        report->spill_bytes,
        report->restore_bytes,
        report->yielded_bytes,
    };
    if (value_of(family, &samples) == UNKNOWN)
        return;
    start_sample(stream, family, process);
    if (family->offset == PROCESS(info)) {
        write_label(stream, ",backend", report->backend);
        write_label(stream, ",adapter", report->adapter);
        write_label(stream, ",mode", report->mode);
        write_label(stream, ",version", report->version);
    }
    end_sample(stream, family, value_of(family, &samples));
}

static void write_devices(FILE *stream, const struct family *family, struct cards cards,
                          const struct process *process) {
    const struct report *report = process->report;
    for (size_t i = 0; i < report->device_count; i++) {
        const struct device_report *device = &report->devices[i];
        const struct card_use *card = figures_card_of(cards, device);
        struct amounts amounts = figures_of_device(report, device);
        struct device_samples samples = {
            amounts.live,       amounts.cached,      amounts.spilled,
            device->peak_bytes, device->limit_bytes, device->resident_limit_bytes,
            device->refusals,
        };
        if (value_of(family, &samples) == UNKNOWN)
            continue;
        start_sample(stream, family, process);
        write_label(stream, ",device", device->name);
        write_label(stream, ",uuid", card ? card->uuid : "");
        end_sample(stream, family, value_of(family, &samples));
    }
}

static void write_card(FILE *stream, const struct family *family, const struct card_use *card) {
    if (value_of(family, card) == UNKNOWN)
        return;
    fprintf(stream, "vramgov_%s", family->name);
    write_label(stream, "{uuid", card->uuid);
    end_sample(stream, family, value_of(family, card));
}

void prometheus_write(FILE *stream, const struct survey *survey) {
    struct cards cards = figures_of_cards(survey);
    write_heading(stream, &COUNT_FAMILY);
    fprintf(stream, "vramgov_%s %zu\n", COUNT_FAMILY.name, survey->count);
    for (size_t i = 0; i < COUNT_OF(PROCESS_FAMILIES); i++) {
        write_heading(stream, &PROCESS_FAMILIES[i]);
        for (size_t j = 0; j < survey->count; j++)
            write_process(stream, &PROCESS_FAMILIES[i], survey, &survey->processes[j]);
    }
    for (size_t i = 0; i < COUNT_OF(DEVICE_FAMILIES); i++) {
        write_heading(stream, &DEVICE_FAMILIES[i]);
        for (size_t j = 0; j < survey->count; j++)
            write_devices(stream, &DEVICE_FAMILIES[i], cards, &survey->processes[j]);
    }
    for (size_t i = 0; i < COUNT_OF(CARD_FAMILIES); i++) {
        write_heading(stream, &CARD_FAMILIES[i]);
        for (size_t j = 0; j < cards.count; j++)
            write_card(stream, &CARD_FAMILIES[i], &cards.items[j]);
    }
    free(cards.items);
}
