#include "cli/view/status.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "cli/options.h"
#include "cli/shared_flags.h"
#include "cli/view/cells.h"
#include "cli/view/notes.h"
#include "cli/view/status_json.h"

enum {
    FLAG_JSON,
    FLAG_STATE_DIR,
};

enum {
    USUAL_WIDTH = 80,
};

const struct usage STATUS_COMMAND_USAGE = {
    .synopsis = "[FLAG]... [TARGET]...",
    .description =
        "Shows the memory of governed processes, with a row for each device. Sizes are binary.\n"
        "  LIVE          held by the program, on the device\n"
        "  CACHED        freed, but kept for reuse; CEILING is its limit\n"
        "  SPILLED       held by the program, but moved to host memory\n"
        "  UNATTRIBUTED  the rest of a card's use: contexts, code and other programs\n"
        "\n" TARGETS_HELP,
    .operands = OPERANDS_PROCESSES,
    .flags = {{"json", NULL, "Print an array with one object a process"}, STATE_DIR_FLAG},
};

static void print_line(const struct table *table, const struct row *row) {
    char line[TABLE_LINE_CAPACITY];
    table_line(table, row, line);
    size_t length = strlen(line);
    while (length > 0 && line[length - 1] == ' ')
        length--;
    printf("%.*s\n", (int)length, line);
}

static void print_rows(const struct survey *survey, struct table *table) {
    int width = USUAL_WIDTH, height;
    if (cells_terminal_size(&width, &height))
        table_squeeze(table, width);
    int indent = table->widths[COLUMN_PID] + table->gap + 2;
    print_line(table, NULL);
    for (const struct row *row = table->rows; row < table->rows + table->count; row++) {
        struct notes notes;
        print_line(table, row);
        notes_write(&notes, survey, row, width - indent);
        for (size_t i = 0; i < notes.count; i++)
            printf("%*s%s\n", indent, "", notes.lines[i]);
    }
}

static bool shows_card(const struct table *table, const struct card_use *card) {
    for (const struct row *row = table->rows; row < table->rows + table->count; row++)
        if (row->device && strcmp(row->device->uuid, card->digits) == 0)
            return true;
    return false;
}

static void print_cards(struct cards cards, const struct table *table) {
    static const char FORMAT[] = "%-43s %5s %7s %7s %13s\n";
    bool has_heading = false;
    for (const struct card_use *card = cards.items; card < cards.items + cards.count; card++) {
        if (!shows_card(table, card))
            continue;
        if (!has_heading) {
            putchar('\n');
            printf(FORMAT, "CARD", "SIZE", "LIVE", "CACHED", "UNATTRIBUTED");
            has_heading = true;
        }
        char label[CELL_CAPACITY] = "";
        if (cards.count > 1)
            text_append(label, sizeof label, "%s  ", table_card_letter(cards, card).text);
        cells_append(label, sizeof label, card->uuid);
        printf(FORMAT, label, cells_size(card->capacity, "-").text,
               cells_size(card->amounts.live, "unknown").text,
               cells_size(card->amounts.cached, "unknown").text,
               cells_size(card->unattributed, "unknown").text);
    }
}

static void print(const struct survey *survey, struct targets targets, bool as_json) {
    struct cards cards = figures_of_cards(survey);
    if (as_json) {
        status_json_print(survey, cards, targets);
    } else if (targets.count == 0) {
        survey_print_absence(survey);
    } else {
        struct table table = table_make(survey, cards, targets);
        print_rows(survey, &table);
        print_cards(cards, &table);
        free(table.rows);
    }
    free(cards.items);
}

enum status status_show(const char *state_dir, char *const *words, int word_count, bool as_json) {
    struct survey survey;
    struct targets targets = {0};
    cells_start();
    bool is_found = survey_take(&survey, state_dir, SURVEY_FRESH) &&
                    targets_find(&survey, words, word_count, &targets);
    if (is_found)
        print(&survey, targets, as_json);
    free(targets.processes);
    survey_free(&survey);
    return is_found ? STATUS_OK : STATUS_FAILED;
}

enum status status_command(int count, char **arguments) {
    struct options options = options_parse(count, arguments);
    return status_show(options.flags[FLAG_STATE_DIR], options.operands, options.operand_count,
                       options.flags[FLAG_JSON] != NULL);
}
