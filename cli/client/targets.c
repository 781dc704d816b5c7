/* Matches the pids, names and ids on a command line to processes. */
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "cli/client/client.h"
#include "cli/print.h"
#include "cli/strings.h"

enum {
    MAX_CANDIDATES = 20,
};

/* In the order in which they are tried. */
enum match_by {
    BY_PID,
    BY_OWN_PID,
    BY_ID,
    BY_NAME,
    BY_ANYTHING,
};

static bool matches(const char *word, enum match_by by, const struct process *process) {
    uint64_t number;
    bool is_number = text_parse_number(span_of(word), &number);
    switch (by) {
    case BY_PID:
        return is_number && process->is_visible && process->pid == number;
    case BY_OWN_PID:
        return is_number && process->report->pid == number;
    case BY_ID:
        return strcmp(word, process->id.digits) == 0;
    case BY_NAME:
        return word[0] != '\0' && strcmp(word, process->report->name) == 0;
    default:
        return true;
    }
}

static size_t count_matches(const struct snapshot *snapshot, const char *word, enum match_by by) {
    size_t count = 0;
    for (size_t i = 0; i < snapshot->count; i++)
        count += matches(word, by, &snapshot->processes[i]);
    return count;
}

static void list_candidates(const struct snapshot *snapshot, const char *word, enum match_by by) {
    size_t count = 0;
    for (size_t i = 0; i < snapshot->count; i++) {
        const struct process *process = &snapshot->processes[i];
        if (!matches(word, by, process) || ++count > MAX_CANDIDATES)
            continue;
        char name[4 * SETTINGS_NAME_CAPACITY] = "";
        text_append_escaped(name, sizeof name, process->report->name, ESCAPES_TERMINAL);
        fprintf(stderr, "  %s (%" PRIu64 "), id %s\n", name, process->pid, process->id.digits);
    }
    if (count > MAX_CANDIDATES)
        fprintf(stderr, "  and %zu more, which vramgov status lists\n", count - MAX_CANDIDATES);
}

static bool choose(const struct snapshot *snapshot, const char *word,
                   const struct process **chosen) {
    enum match_by by = BY_PID;
    while (by < BY_ANYTHING && count_matches(snapshot, word, by) == 0)
        by++;
    if (by == BY_ANYTHING) {
        print_error("no governed process has the pid or name \"%s\". There %s in %s%s", word,
                    snapshot->count > 0 ? "are these" : "is none", snapshot->path,
                    snapshot->count > 0 ? ":" : "");
    } else if (by == BY_OWN_PID && count_matches(snapshot, word, by) > 1) {
        print_error("pid %s is ambiguous, since these have it in their own namespaces. Give an id:",
                    word);
    } else {
        for (size_t i = 0; i < snapshot->count; i++)
            if (matches(word, by, &snapshot->processes[i]))
                chosen[i] = &snapshot->processes[i];
        return true;
    }
    list_candidates(snapshot, word, by);
    return false;
}

bool targets_find(const struct snapshot *snapshot, char *const *words, int word_count,
                  struct targets *targets) {
    const struct process **chosen = xcalloc(snapshot->count, sizeof(void *));
    *targets = (struct targets){0};
    for (int i = 0; i < word_count; i++) {
        if (!choose(snapshot, words[i], chosen)) {
            free(chosen);
            return false;
        }
    }
    targets->processes = chosen;
    for (size_t i = 0; i < snapshot->count; i++)
        if (word_count == 0 || chosen[i])
            chosen[targets->count++] = &snapshot->processes[i];
    return true;
}
