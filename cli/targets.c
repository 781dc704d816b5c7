#include "cli/targets.h"

#include <inttypes.h>
#include <stdio.h>
#include <string.h>

#include "cli/heap.h"

enum {
    MAX_CANDIDATES = 20,
};

/* In the order in which they are tried. */
enum reading {
    AS_PID,
    AS_OWN_PID,
    AS_ID,
    AS_NAME,
    AS_ANYTHING,
};

static bool means(const char *word, enum reading reading, const struct process *process) {
    uint64_t number;
    bool is_number = text_parse_number((struct span){word, strlen(word)}, &number);
    switch (reading) {
    case AS_PID:
        return is_number && process->is_visible && process->pid == number;
    case AS_OWN_PID:
        return is_number && process->report->pid == number;
    case AS_ID:
        return strcmp(word, process->id.digits) == 0;
    case AS_NAME:
        return word[0] != '\0' && strcmp(word, process->report->name) == 0;
    default:
        return true;
    }
}

static size_t count_meant(const struct survey *survey, const char *word, enum reading reading) {
    size_t count = 0;
    for (size_t i = 0; i < survey->count; i++)
        count += means(word, reading, &survey->processes[i]);
    return count;
}

static void list_candidates(const struct survey *survey, const char *word, enum reading reading) {
    size_t count = 0;
    for (size_t i = 0; i < survey->count; i++) {
        const struct process *process = &survey->processes[i];
        if (!means(word, reading, process) || ++count > MAX_CANDIDATES)
            continue;
        char name[4 * SETTINGS_NAME_CAPACITY] = "";
        text_append_escaped(name, sizeof name, process->report->name, ESCAPES_TERMINAL);
        fprintf(stderr, "  %s (%" PRIu64 "), id %s\n", name, process->pid, process->id.digits);
    }
    if (count > MAX_CANDIDATES)
        fprintf(stderr, "  and %zu more, which vramgov status lists\n", count - MAX_CANDIDATES);
}

static bool choose(const struct survey *survey, const char *word, const struct process **chosen) {
    enum reading reading = AS_PID;
    while (reading < AS_ANYTHING && count_meant(survey, word, reading) == 0)
        reading++;
    if (reading == AS_ANYTHING) {
        complain("no governed process has the pid or name \"%s\". There %s in %s%s", word,
                 survey->count > 0 ? "are these" : "is none", survey->path,
                 survey->count > 0 ? ":" : "");
    } else if (reading == AS_OWN_PID && count_meant(survey, word, reading) > 1) {
        complain("pid %s is ambiguous, since these have it in their own namespaces. Give an id:",
                 word);
    } else {
        for (size_t i = 0; i < survey->count; i++)
            if (means(word, reading, &survey->processes[i]))
                chosen[i] = &survey->processes[i];
        return true;
    }
    list_candidates(survey, word, reading);
    return false;
}

bool targets_find(const struct survey *survey, char *const *words, int word_count,
                  struct targets *targets) {
    const struct process **chosen = heap_array(survey->count, sizeof(void *));
    *targets = (struct targets){0};
    for (int i = 0; i < word_count; i++) {
        if (!choose(survey, words[i], chosen)) {
            free(chosen);
            return false;
        }
    }
    targets->processes = chosen;
    for (size_t i = 0; i < survey->count; i++)
        if (word_count == 0 || chosen[i])
            chosen[targets->count++] = &survey->processes[i];
    return true;
}
