#include "cli/view/status_json.h"

#include <string.h>

#include "cli/view/json.h"

static void print_amounts(struct json *json, struct amounts amounts) {
    json_number(json, "live_bytes", amounts.live);
    json_number(json, "cached_bytes", amounts.cached);
    json_number(json, "spilled_bytes", amounts.spilled);
    json_number(json, "visible_cached_bytes", amounts.visible_cached);
}

static void print_refusals(struct json *json, const struct survey *survey,
                           const struct device_report *device) {
    json_number(json, "refusals", device->refusals);
    if (!figures_has_refused(device)) {
        json_null(json, "last_refusal");
        return;
    }
    json_open(json, "last_refusal", '{');
    json_number(json, "bytes", device->refused_bytes);
    json_seconds(json, "seconds_ago", figures_age(survey, device->refused_at_ms));
    json_close(json, '}');
}

static void print_device(struct json *json, const struct survey *survey,
                         const struct card_use *card, const struct report *report,
                         const struct device_report *device) {
    uint64_t index;
    json_open(json, NULL, '{');
    if (text_parse_number((struct span){device->name, strlen(device->name)}, &index))
        json_number(json, "device", index);
    else
        json_text(json, "device", device->name);
    json_text(json, "uuid", card ? card->uuid : "");
    print_amounts(json, figures_of_device(report, device));
    json_number(json, "unattributed_bytes", card ? card->unattributed : UNKNOWN);
    json_number(json, "peak_bytes", device->peak_bytes);
    json_number(json, "capacity_bytes", device->capacity_bytes);
    json_number(json, "limit_bytes", device->limit_bytes);
    json_number(json, "resident_limit_bytes", device->resident_limit_bytes);
    json_text(json, "spill", device->spill);
    json_text(json, "spill_note", device->spill_note);
    print_refusals(json, survey, device);
    json_close(json, '}');
}

static void print_settings(struct json *json, const struct report *report) {
    json_open(json, "settings", '{');
    for (struct span rest = {report->settings, strlen(report->settings)}; rest.length > 0;) {
        struct span pair = text_cut(&rest, ' ');
        char name[sizeof report->settings] = "";
        text_append(name, sizeof name, "%.*s", (int)pair.length, pair.start);
        char *equals = strchr(name, '=');
        if (equals) {
            *equals = '\0';
            json_text(json, name, equals + 1);
        }
    }
    json_close(json, '}');
}

static void print_state(struct json *json, const struct survey *survey,
                        const struct process *process) {
    const struct report *report = process->report;
    json_text(json, "id", process->id.digits);
    json_number(json, "own_pid", report->pid);
    json_text(json, "version", report->version);
    json_text(json, "backend", report->backend);
    json_text(json, "adapter", report->adapter);
    json_text(json, "mode", report->mode);
    if (process->response == RESPONSE_NOT_ASKED)
        json_null(json, "responding");
    else
        json_bool(json, "responding", process->response == RESPONSE_GIVEN);
    json_bool(json, "asleep", report->is_asleep == 1);
    json_seconds(json, "idle_seconds", figures_age(survey, report->worked_at_ms));
    json_number(json, "cache_limit_bytes", report->cache_limit_bytes);
    json_text(json, "hidden_cache", report->hidden_cache);
    json_number(json, "released_bytes", report->released_bytes);
    json_number(json, "spill_bytes", report->spill_bytes);
    json_number(json, "restore_bytes", report->restore_bytes);
    json_number(json, "yielded_bytes", report->yielded_bytes);
}

static void print_process(struct json *json, const struct survey *survey, struct cards cards,
                          const struct process *process) {
    const struct report *report = process->report;
    json_open(json, NULL, '{');
    json_number(json, "pid", process->pid);
    json_text(json, "name", report->name);
    print_amounts(json, figures_of_process(report));
    print_state(json, survey, process);
    print_settings(json, report);
    json_open(json, "warnings", '[');
    for (size_t i = 0; i < report->warning_count; i++)
        json_text(json, NULL, report->warnings[i]);
    json_close(json, ']');
    json_open(json, "devices", '[');
    for (size_t i = 0; i < report->device_count; i++)
        print_device(json, survey, figures_card_of(cards, &report->devices[i]), report,
                     &report->devices[i]);
    json_close(json, ']');
    json_close(json, '}');
}

void status_json_print(const struct survey *survey, struct cards cards, struct targets targets) {
    struct json json = {0};
    json_open(&json, NULL, '[');
    for (size_t i = 0; i < targets.count; i++)
        print_process(&json, survey, cards, targets.processes[i]);
    json_close(&json, ']');
}
