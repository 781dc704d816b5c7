/* `status --json`. A key is NULL at the top level and inside an array. */
#include <inttypes.h>
#include <stdio.h>
#include <string.h>

#include "cli/status/status.h"
#include "cli/strings.h"

enum {
    LONGEST_ESCAPE = 6,
};

struct json {
    int depth;
    bool follows_value;
};

static void print_string(const char *text) {
    char escaped[LONGEST_ESCAPE * sizeof(((struct report *)NULL)->settings)] = "";
    text_append_escaped(escaped, sizeof escaped, text, ESCAPES_JSON);
    printf("\"%s\"", escaped);
}

static void start_value(struct json *json, const char *key) {
    if (json->depth > 0)
        printf("%s\n%*s", json->follows_value ? "," : "", 2 * json->depth, "");
    if (key) {
        print_string(key);
        fputs(": ", stdout);
    }
    json->follows_value = true;
}

static void json_open(struct json *json, const char *key, char bracket) {
    start_value(json, key);
    putchar(bracket);
    *json = (struct json){json->depth + 1};
}

static void json_close(struct json *json, char bracket) {
    json->depth--;
    if (json->follows_value)
        printf("\n%*s", 2 * json->depth, "");
    printf("%c%s", bracket, json->depth == 0 ? "\n" : "");
    json->follows_value = true;
}

static void json_null(struct json *json, const char *key) {
    start_value(json, key);
    fputs("null", stdout);
}

static void json_bool(struct json *json, const char *key, bool value) {
    start_value(json, key);
    fputs(value ? "true" : "false", stdout);
}

static void json_text(struct json *json, const char *key, const char *text) {
    start_value(json, key);
    if (text[0] == '\0')
        fputs("null", stdout);
    else
        print_string(text);
}

static void json_number(struct json *json, const char *key, uint64_t number) {
    start_value(json, key);
    if (number == UNKNOWN)
        fputs("null", stdout);
    else
        printf("%" PRIu64, number);
}

static void json_seconds(struct json *json, const char *key, uint64_t ms) {
    json_number(json, key, ms == UNKNOWN ? UNKNOWN : ms / 1000);
    if (ms != UNKNOWN)
        printf(".%03" PRIu64, ms % 1000);
}

static void print_amounts(struct json *json, struct amounts amounts) {
    json_number(json, "live_bytes", amounts.live);
    json_number(json, "cached_bytes", amounts.cached);
    json_number(json, "spilled_bytes", amounts.spilled);
    json_number(json, "visible_cached_bytes", amounts.visible_cached);
}

static void print_refusals(struct json *json, const struct snapshot *snapshot,
                           const struct device_report *device) {
    json_number(json, "refusals", device->refusals);
    if (!has_last_refusal(device)) {
        json_null(json, "last_refusal");
        return;
    }
    json_open(json, "last_refusal", '{');
    json_number(json, "bytes", device->refused_bytes);
    json_seconds(json, "seconds_ago", snapshot_age_ms(snapshot, device->refused_at_ms));
    json_close(json, '}');
}

static void print_device(struct json *json, const struct snapshot *snapshot,
                         const struct card_use *card, const struct report *report,
                         const struct device_report *device) {
    uint64_t index;
    json_open(json, NULL, '{');
    if (text_parse_number(span_of(device->name), &index))
        json_number(json, "device", index);
    else
        json_text(json, "device", device->name);
    json_text(json, "uuid", card ? card->uuid : "");
    print_amounts(json, amounts_of_device(report, device));
    json_number(json, "unattributed_bytes", card ? card->unattributed : UNKNOWN);
    json_number(json, "peak_bytes", device->peak_bytes);
    json_number(json, "capacity_bytes", device->capacity_bytes);
    json_number(json, "limit_bytes", device->limit_bytes);
    json_number(json, "resident_limit_bytes", device->resident_limit_bytes);
    json_text(json, "spill", device->spill);
    json_text(json, "spill_note", device->spill_note);
    print_refusals(json, snapshot, device);
    json_close(json, '}');
}

static void print_settings(struct json *json, const struct report *report) {
    json_open(json, "settings", '{');
    for (struct span rest = span_of(report->settings); rest.length > 0;) {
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

static void print_state(struct json *json, const struct snapshot *snapshot,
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
    json_seconds(json, "idle_seconds", snapshot_age_ms(snapshot, report->worked_at_ms));
    json_number(json, "cache_limit_bytes", report->cache_limit_bytes);
    json_text(json, "hidden_cache", report->hidden_cache);
    json_number(json, "released_bytes", report->released_bytes);
    json_number(json, "spill_bytes", report->spill_bytes);
    json_number(json, "restore_bytes", report->restore_bytes);
    json_number(json, "yielded_bytes", report->yielded_bytes);
}

static void print_process(struct json *json, const struct snapshot *snapshot, struct cards cards,
                          const struct process *process) {
    const struct report *report = process->report;
    json_open(json, NULL, '{');
    json_number(json, "pid", process->pid);
    json_text(json, "name", report->name);
    print_amounts(json, amounts_of_process(report));
    print_state(json, snapshot, process);
    print_settings(json, report);
    json_open(json, "warnings", '[');
    for (size_t i = 0; i < report->warning_count; i++)
        json_text(json, NULL, report->warnings[i]);
    json_close(json, ']');
    json_open(json, "devices", '[');
    for (size_t i = 0; i < report->device_count; i++)
        print_device(json, snapshot, cards_find(cards, &report->devices[i]), report,
                     &report->devices[i]);
    json_close(json, ']');
    json_close(json, '}');
}

void json_print(const struct snapshot *snapshot, struct cards cards, struct targets targets) {
    struct json json = {0};
    json_open(&json, NULL, '[');
    for (size_t i = 0; i < targets.count; i++)
        print_process(&json, snapshot, cards, targets.processes[i]);
    json_close(&json, ']');
}
