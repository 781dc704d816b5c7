#include "cli/survey.h"

#include <errno.h>
#include <libgen.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "cli/complain.h"
#include "cli/heap.h"
#include "cli/platform.h"
#include "cli/post.h"
#include "os/os.h"
#include "state/mailbox.h"
#include "state/roster.h"

#define VARIABLE "VRAMGOV_STATE_DIR"
#define TIMEOUT_NS (400 * MILLISECOND)

#define FAIL(survey, ...)                                                                          \
    (text_append((survey)->problem, sizeof(survey)->problem, __VA_ARGS__), false)

static void ignore(enum log_level level, const char *message) {
    (void)level;
    (void)message;
}

/* A reader does not create the folder: one that root made would be refused to the service. */
static bool is_yet_to_be_made(const char *path) {
    char copy[PATH_MAX] = "";
    text_append(copy, sizeof copy, "%s", path);
    return access(path, F_OK) != 0 && errno == ENOENT && access(dirname(copy), F_OK) == 0;
}

static bool open_folder(struct survey *survey, const char *state_dir) {
    const char *source = state_dir ? "--state-dir" : VARIABLE;
    const char *value = state_dir ? state_dir : getenv(VARIABLE);
    const struct setting *setting = settings_named((struct span){VARIABLE, strlen(VARIABLE)});
    struct settings settings = {0};
    if (!settings_assign(&settings, setting, value ? value : "", ignore))
        return FAIL(survey, "%s is longer than %d bytes", source, SETTINGS_PATH_CAPACITY - 1);
    folder_locate(settings.state_dir, survey->path);
    if (survey->path[0] == '\0')
        return FAIL(survey, "%s is off, so there is no state folder to look in", source);
    if (is_yet_to_be_made(survey->path))
        return true;
    survey->folder = folder_open(survey->path);
    return survey->folder.descriptor >= 0 ||
           FAIL(survey, "cannot use %s: %s", survey->path, survey->folder.problem);
}

static void ask_for_reports(struct survey *survey) {
    struct exchange *exchanges = heap_array(survey->count, sizeof *exchanges);
    for (size_t i = 0; i < survey->count; i++)
        exchanges[i].with = survey->processes[i].id;
    struct request request = {MESSAGE_REPORT, .timeout_ns = TIMEOUT_NS};
    if (post_ask(survey->folder.descriptor, request, exchanges, survey->count) == 0)
        for (size_t i = 0; i < survey->count; i++)
            survey->processes[i].response =
                exchanges[i].outcome == OUTCOME_DONE ? RESPONSE_GIVEN : RESPONSE_MISSING;
    free(exchanges);
}

static bool read_report(struct survey *survey, struct process *process, unsigned manner) {
    static const char *const REASONS[] = {
        [REPORT_OTHER_VERSION] = "its format is that of another version of vramgov",
        [REPORT_OVERSIZED] = "it is over 64KiB, which no report is",
        [REPORT_DAMAGED] = "it is damaged",
    };
    int folder = survey->folder.descriptor;
    enum report_verdict verdict = roster_read(folder, process->id, process->report);
    if (!mailbox_presence(folder, process->id).is_alive)
        return false;
    if (verdict == REPORT_READ)
        return true;
    survey->unreadable_count++;
    if (!(manner & SURVEY_QUIET))
        complain("skipped %s/%s: %s", survey->path, folder_file_name(process->id, REPORT_FILE).text,
                 REASONS[verdict]);
    return false;
}

static void read_reports(struct survey *survey, unsigned manner) {
    size_t kept = 0;
    for (size_t i = 0; i < survey->count; i++) {
        struct process process = survey->processes[i];
        process.report = heap_array(1, sizeof *process.report);
        if (!read_report(survey, &process, manner)) {
            free(process.report);
            continue;
        }
        if (!process.is_visible)
            process.pid = process.report->pid;
        /* Darwin refuses the lock that tells the pid, but has no PID namespaces either. */
        process.is_visible |= ON_A_MAC;
        survey->processes[kept++] = process;
    }
    survey->count = kept;
}

static int by_pid(const void *first, const void *second) {
    const struct process *a = first, *b = second;
    return a->pid == b->pid ? strcmp(a->id.digits, b->id.digits) : a->pid < b->pid ? -1 : 1;
}

static void list_processes(struct survey *survey, unsigned manner) {
    struct roster roster = roster_list(survey->folder.descriptor, (struct id){""});
    survey->processes = heap_array(roster.count, sizeof *survey->processes);
    for (const struct member *each = roster.members; survey->count < roster.count; each++)
        survey->processes[survey->count++] = (struct process){each->id, each->pid, each->pid != 0};
    free(roster.members);
    if (manner & SURVEY_FRESH && survey->count > 0)
        ask_for_reports(survey);
    read_reports(survey, manner);
    qsort(survey->processes, survey->count, sizeof *survey->processes, by_pid);
}

bool survey_take(struct survey *survey, const char *state_dir, unsigned manner) {
    *survey = (struct survey){.folder = {-1}};
    bool is_usable = open_folder(survey, state_dir);
    if (!is_usable && !(manner & SURVEY_QUIET))
        complain("%s", survey->problem);
    if (survey->folder.descriptor >= 0)
        list_processes(survey, manner);
    survey->now_ms = os_date_ns() / MILLISECOND;
    return is_usable;
}

void survey_free(struct survey *survey) {
    for (size_t i = 0; i < survey->count; i++)
        free(survey->processes[i].report);
    free(survey->processes);
    folder_close(&survey->folder);
    *survey = (struct survey){.folder = {-1}};
}

size_t survey_device_count(const struct survey *survey) {
    size_t count = 0;
    for (size_t i = 0; i < survey->count; i++)
        count += survey->processes[i].report->device_count;
    return count;
}

void survey_print_absence(const struct survey *survey) {
    char path[4 * PATH_MAX] = "";
    text_append_escaped(path, sizeof path, survey->path, ESCAPES_TERMINAL);
    printf("No governed process in %s.\n"
           "One appears at its first use of a GPU, or with --host once it has freed 4MiB\n"
           "of large blocks, if it has this user and state folder.\n"
           "Start one with vramgov run -- CMD, or ask why with vramgov doctor PID.\n",
           path);
}
