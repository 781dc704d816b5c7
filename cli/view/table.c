#include "cli/view/table.h"

#include <inttypes.h>
#include <string.h>

#include "cli/heap.h"
#include "cli/view/cells.h"

enum {
    NARROWEST_NAME = 8,
    LETTER_COUNT = 26,
};

static const struct row HEADING = {.cells = {"PID", "NAME", "DEV", "LIVE", "CACHED", "SPILLED",
                                             "PEAK", "CEILING", "LIMIT", "IDLE", "ADAPTER"}};

static const enum column MIN_NEEDED_FIRST[] = {
    COLUMN_ADAPTER, COLUMN_CEILING, COLUMN_PEAK, COLUMN_LIMIT,  COLUMN_IDLE,
    COLUMN_DEVICE,  COLUMN_SPILLED, COLUMN_PID,  COLUMN_CACHED,
};

struct units_text table_card_letter(struct cards cards, const struct card_use *card) {
    struct units_text out = {""};
    if (!card || cards.count < 2)
        return out;
    for (size_t number = (size_t)(card - cards.items) + 1; number-- > 0; number /= LETTER_COUNT)
        text_append(out.text, sizeof out.text, "%c", (char)('A' + number % LETTER_COUNT));
    return out;
}

static void put(struct row *row, enum column column, const char *text) {
    cells_append(row->cells[column], CELL_CAPACITY, text[0] != '\0' ? text : "-");
}

static void fill_process(struct row *row, const struct survey *survey) {
    const struct report *report = row->process->report;
    put(row, COLUMN_CEILING, cells_size(report->cache_limit_bytes, "off").text);
    put(row, COLUMN_IDLE, cells_age(figures_age(survey, report->worked_at_ms)).text);
    put(row, COLUMN_ADAPTER, report->adapter);
}

static void fill_device(struct row *row, struct cards cards) {
    const struct report *report = row->process->report;
    const struct device_report *device = row->device;
    struct amounts amounts =
        device ? figures_of_device(report, device) : figures_of_process(report);
    put(row, COLUMN_DEVICE, device ? device->name : "");
    put(row, COLUMN_LIVE, cells_size(amounts.live, "unknown").text);
    put(row, COLUMN_CACHED, cells_size(amounts.cached, "unknown").text);
    put(row, COLUMN_SPILLED, cells_size(amounts.spilled, "unknown").text);
    put(row, COLUMN_PEAK, device ? cells_size(device->peak_bytes, "-").text : "");
    put(row, COLUMN_LIMIT, device ? cells_size(device->limit_bytes, "off").text : "");
    struct units_text letter =
        table_card_letter(cards, device ? figures_card_of(cards, device) : NULL);
    if (letter.text[0] != '\0')
        text_append(row->cells[COLUMN_DEVICE], CELL_CAPACITY, "=%s", letter.text);
}

static void widen_for(struct table *table, const struct row *row) {
    for (size_t i = 0; i < COLUMN_COUNT; i++)
        if (cells_width(row->cells[i]) > table->widths[i])
            table->widths[i] = cells_width(row->cells[i]);
}

static size_t row_count(const struct process *process) {
    return max_u64(process->report->device_count, 1);
}

struct table table_make(const struct survey *survey, struct cards cards, struct targets targets) {
    size_t count = 0;
    for (size_t i = 0; i < targets.count; i++)
        count += row_count(targets.processes[i]);
    struct table table = {heap_array(count, sizeof *table.rows), .gap = 2};
    widen_for(&table, &HEADING);
    for (size_t i = 0; i < targets.count; i++) {
        const struct process *process = targets.processes[i];
        for (size_t j = 0; j < row_count(process); j++) {
            struct row *row = &table.rows[table.count++];
            row->process = process;
            row->device = j < process->report->device_count ? &process->report->devices[j] : NULL;
            text_append(row->cells[COLUMN_PID], CELL_CAPACITY, "%" PRIu64, process->pid);
            put(row, COLUMN_NAME, process->report->name);
            if (j == 0)
                fill_process(row, survey);
            fill_device(row, cards);
            widen_for(&table, row);
        }
    }
    return table;
}

int table_width(const struct table *table) {
    int width = -table->gap;
    for (size_t i = 0; i < COLUMN_COUNT; i++)
        width += table->widths[i] > 0 ? table->gap + table->widths[i] : 0;
    return width;
}

void table_squeeze(struct table *table, int width) {
    if (table_width(table) > width)
        table->gap = 1;
    while (table_width(table) > width && table->widths[COLUMN_NAME] > NARROWEST_NAME)
        table->widths[COLUMN_NAME]--;
}

void table_force(struct table *table, int width) {
    struct table unsqueezed = *table;
    table_squeeze(table, width);
    for (size_t i = 0; i < COUNT_OF(MIN_NEEDED_FIRST) && table_width(table) > width; i++) {
        unsqueezed.widths[MIN_NEEDED_FIRST[i]] = 0;
        *table = unsqueezed;
        table_squeeze(table, width);
    }
}

void table_line(const struct table *table, const struct row *row, char line[TABLE_LINE_CAPACITY]) {
    line[0] = '\0';
    for (enum column column = 0; column < COLUMN_COUNT; column++) {
        if (table->widths[column] == 0)
            continue;
        char cell[CELL_CAPACITY];
        memcpy(cell, (row ? row : &HEADING)->cells[column], sizeof cell);
        cells_cut(cell, table->widths[column]);
        int gap = line[0] != '\0' ? table->gap : 0;
        int padding = table->widths[column] - cells_width(cell);
        bool is_text = column == COLUMN_NAME || column == COLUMN_DEVICE || column == COLUMN_ADAPTER;
        text_append(line, TABLE_LINE_CAPACITY, "%*s%s%*s", gap + (is_text ? 0 : padding), "", cell,
                    is_text ? padding : 0, "");
    }
}
