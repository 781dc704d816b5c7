#include "state/report.h"

#include <inttypes.h>
#include <string.h>

#include "base/text.h"
#include "base/units.h"
#include "config/settings.h"

#define HEADING "vramgov-state"

struct field {
    const char *key;
    size_t offset;
    size_t capacity; /* of a text; 0 for a number */
};

#define TEXT(key, capacity, ...) {#key, OFFSET(key), capacity},
#define NUMBER(key, ...) {#key, OFFSET(key)},

#define OFFSET(key) offsetof(struct report, key)
static const struct field PROCESS_FIELDS[] = {
    PROCESS_STATISTICS(TEXT, NUMBER, STATISTIC_OMITTED){0}};
#undef OFFSET
#define OFFSET(key) offsetof(struct device_report, key)
static const struct field DEVICE_FIELDS[] = {DEVICE_STATISTICS(TEXT, NUMBER, STATISTIC_OMITTED){0}};

static void clear_fields(const struct field *field, char *record) {
    for (; field->key; field++) {
        if (field->capacity > 0)
            record[field->offset] = '\0';
        else
            *(uint64_t *)(record + field->offset) = UNKNOWN;
    }
}

void report_clear(struct report *report) {
    clear_fields(PROCESS_FIELDS, (char *)report);
    report->warning_count = report->device_count = 0;
}

struct device_report *report_add_device(struct report *report, const char *name) {
    if (report->device_count == COUNT_OF(report->devices))
        return NULL;
    struct device_report *device = &report->devices[report->device_count++];
    clear_fields(DEVICE_FIELDS, (char *)device);
    device->name[0] = '\0';
    text_append(device->name, sizeof device->name, "%s", name);
    return device;
}

/* Writing. */

static void append_text(char *text, const char *key, const char *value) {
    text_append(text, REPORT_CAPACITY, "%s ", key);
    text_append_escaped(text, REPORT_CAPACITY, value, ESCAPES_STORED);
    text_append(text, REPORT_CAPACITY, "\n");
}

static void append_fields(char *text, const struct field *field, const char *record) {
    for (; field->key; field++) {
        const char *value = record + field->offset;
        if (field->capacity > 0 && value[0] != '\0')
            append_text(text, field->key, value);
        else if (field->capacity == 0 && *(const uint64_t *)value != UNKNOWN)
            text_append(text, REPORT_CAPACITY, "%s %" PRIu64 "\n", field->key,
                        *(const uint64_t *)value);
    }
}

size_t report_format(const struct report *report, char text[REPORT_CAPACITY]) {
    text[0] = '\0';
    text_append(text, REPORT_CAPACITY, HEADING " %d\n", STATE_VERSION);
    append_fields(text, PROCESS_FIELDS, (const char *)report);
    for (size_t i = 0; i < report->warning_count; i++)
        append_text(text, "warning", report->warnings[i]);
    for (size_t i = 0; i < report->device_count; i++) {
        append_text(text, "device", report->devices[i].name);
        append_fields(text, DEVICE_FIELDS, (const char *)&report->devices[i]);
    }
    text_append(text, REPORT_CAPACITY, "end\n");
    return strlen(text);
}

/* Reading. */

static bool is_key(struct span span, const char *key) {
    return text_span_equals(span.start, span.length, key);
}

/* An unknown key comes from a later release, and is skipped. */
static bool read_field(const struct field *field, char *record, struct span key,
                       struct span value) {
    while (field->key && !is_key(key, field->key))
        field++;
    if (!field->key)
        return true;
    return field->capacity > 0 ? text_unescape(value, record + field->offset, field->capacity)
                               : text_parse_number(value, (uint64_t *)(record + field->offset));
}

/* A repeated device would repeat its metrics, and a collector then rejects the whole file. */
static bool read_device(struct report *report, struct span name) {
    struct device_report *device = report_add_device(report, "");
    if (!device || !text_unescape(name, device->name, sizeof device->name))
        return false;
    for (const struct device_report *earlier = report->devices; earlier < device; earlier++)
        if (strcmp(earlier->name, device->name) == 0)
            return false;
    return true;
}

static bool read_line(struct report *report, struct span key, struct span value) {
    if (is_key(key, "device"))
        return read_device(report, value);
    if (report->device_count > 0)
        return read_field(DEVICE_FIELDS, (char *)&report->devices[report->device_count - 1], key,
                          value);
    if (is_key(key, "warning") && report->warning_count < MAX_WARNINGS)
        return text_unescape(value, report->warnings[report->warning_count++],
                             SETTINGS_COMPLAINT_CAPACITY);
    return read_field(PROCESS_FIELDS, (char *)report, key, value);
}

enum report_verdict report_parse(struct span text, struct report *report) {
    report_clear(report);
    bool is_oversized = text.length > REPORT_CAPACITY;
    struct span line = text_cut(&text, '\n');
    uint64_t version;
    if (!is_key(text_cut(&line, ' '), HEADING) || !text_parse_number(line, &version))
        return REPORT_DAMAGED;
    if (version != STATE_VERSION)
        return REPORT_OTHER_VERSION;
    if (is_oversized)
        return REPORT_OVERSIZED;
    while (text.length > 0) {
        line = text_cut(&text, '\n');
        struct span key = text_cut(&line, ' ');
        if (is_key(key, "end"))
            return report->pid != UNKNOWN ? REPORT_READ : REPORT_DAMAGED;
        if (!read_line(report, key, line))
            break;
    }
    return REPORT_DAMAGED;
}
