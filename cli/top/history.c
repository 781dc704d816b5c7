#include "cli/top/history.h"

#include <string.h>

#include "cli/heap.h"

const struct series *history_of(const struct history *history, const struct process *process,
                                const struct device_report *device) {
    for (size_t i = 0; device && i < history->count; i++)
        if (id_equals(history->series[i].id, process->id) &&
            strcmp(history->series[i].device, device->name) == 0)
            return &history->series[i];
    return NULL;
}

static struct series extended(const struct history *history, const struct process *process,
                              const struct device_report *device) {
    struct series series = {process->id, .count = 1};
    memcpy(series.device, device->name, sizeof series.device);
    series.bytes[0] = process->response == RESPONSE_MISSING
                          ? UNKNOWN
                          : add_sat(device->live_bytes, device->cached_bytes);
    const struct series *past = history_of(history, process, device);
    for (; past && series.count <= past->count && series.count < HISTORY_LENGTH; series.count++)
        series.bytes[series.count] = past->bytes[series.count - 1];
    return series;
}

void history_record(struct history *history, const struct survey *survey) {
    struct history next = {heap_array(survey_device_count(survey), sizeof *next.series)};
    for (size_t i = 0; i < survey->count; i++) {
        const struct process *process = &survey->processes[i];
        for (size_t j = 0; j < process->report->device_count; j++)
            next.series[next.count++] = extended(history, process, &process->report->devices[j]);
    }
    free(history->series);
    *history = next;
}
