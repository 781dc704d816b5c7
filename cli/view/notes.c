#include "cli/view/notes.h"

#include <inttypes.h>
#include <stdarg.h>
#include <stdio.h>
#include <string.h>

#include "cli/view/cells.h"

__attribute__((format(printf, 2, 3))) static void add(struct notes *notes, const char *format,
                                                      ...) {
    char raw[NOTE_CAPACITY], note[NOTE_CAPACITY] = "";
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(raw, sizeof raw, format, arguments);
    va_end(arguments);
    cells_append(note, sizeof note, raw);
    char *last = notes->count > 0 ? notes->lines[notes->count - 1] : NULL;
    if (last && cells_width(last) + 2 + cells_width(note) <= notes->width &&
        strlen(last) + 2 + strlen(note) < NOTE_CAPACITY)
        text_append(last, NOTE_CAPACITY, "; %s", note);
    else if (notes->count < MAX_NOTES)
        memcpy(notes->lines[notes->count++], note, sizeof note);
}

static void note_process(struct notes *notes, const struct survey *survey,
                         const struct process *process) {
    const struct report *report = process->report;
    uint64_t age_ms = figures_age(survey, report->written_at_ms);
    if (process->response == RESPONSE_MISSING)
        add(notes, "not responding");
    if (process->response != RESPONSE_GIVEN && age_ms != UNKNOWN)
        add(notes, "figures are from %s ago", cells_age(age_ms).text);
    if (report->is_asleep == 1)
        add(notes, "asleep");
    if (strcmp(report->mode, "observe") == 0)
        add(notes, "observing only");
    if (!process->is_visible)
        add(notes, "in another PID namespace, with id %s", process->id.digits);
    if (report->hidden_cache[0] != '\0')
        add(notes, "hidden cache, counted as live: %s", report->hidden_cache);
    if (report->warning_count > 0)
        add(notes, "%zu warning%s: see vramgov doctor %" PRIu64, report->warning_count,
            report->warning_count == 1 ? "" : "s", process->pid);
}

static void note_device(struct notes *notes, const struct survey *survey,
                        const struct device_report *device) {
    if (device->resident_limit_bytes != UNKNOWN)
        add(notes, "resident limit %s", cells_size(device->resident_limit_bytes, "").text);
    if (figures_has_refused(device))
        add(notes, "last refusal: %s, %s ago", cells_size(device->refused_bytes, "unknown").text,
            cells_age(figures_age(survey, device->refused_at_ms)).text);
    if (device->refusals > 1 && device->refusals != UNKNOWN)
        add(notes, "%" PRIu64 " refusals in all", device->refusals);
    if (strcmp(device->spill, "failed") == 0)
        add(notes, "spill is off%s%s", device->spill_note[0] != '\0' ? ", because " : "",
            device->spill_note);
}

void notes_write(struct notes *notes, const struct survey *survey, const struct row *row,
                 int width) {
    notes->count = 0;
    notes->width = width;
    if (!row->device || row->device == row->process->report->devices)
        note_process(notes, survey, row->process);
    if (row->device)
        note_device(notes, survey, row->device);
}
