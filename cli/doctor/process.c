#include <inttypes.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "cli/doctor/absence.h"
#include "cli/doctor/checks.h"
#include "cli/doctor/findings.h"
#include "cli/environment.h"
#include "cli/platform.h"
#include "cli/preload.h"

static const struct process *find_governed(const struct survey *survey, int pid) {
    for (size_t i = 0; i < survey->count; i++)
        if (survey->processes[i].is_visible && survey->processes[i].pid == (uint64_t)pid)
            return &survey->processes[i];
    return NULL;
}

static bool descends_from(int pid, int ancestor) {
    struct facts facts = {.parent = pid};
    for (int depth = 0; depth < MAX_ANCESTORS && facts_read(facts.parent, &facts); depth++)
        if (facts.parent == ancestor)
            return true;
    return false;
}

/* Many servers leave the GPU to their workers. */
static size_t point_to_descendants(const struct survey *survey, int pid) {
    size_t count = 0;
    for (const struct process *each = survey->processes; each < survey->processes + survey->count;
         each++) {
        if (!each->is_visible || !descends_from((int)each->pid, pid))
            continue;
        finding(OK, "%s (%" PRIu64 ") below it is governed: see vramgov doctor %" PRIu64,
                each->report->name, each->pid, each->pid);
        count++;
    }
    return count;
}

/* A process that sets its title, as vLLM's workers do, overwrites what the system shows of its
 * environment. Its parent's is then the best guess. */
static char *const *environment_of(const struct facts *facts) {
    struct facts each = *facts;
    for (int depth = 0; depth < MAX_ANCESTORS && each.library; depth++) {
        if (preload_find_vramgov(environment_value(each.environment.items, PRELOAD_VARIABLE)))
            return each.environment.items;
        if (!facts_read_all(each.parent, &each))
            break;
    }
    return facts->environment.items;
}

static bool is_same_file(const char *path, const char *other_path) {
    struct stat one, other;
    return stat(path, &one) == 0 && stat(other_path, &other) == 0 && one.st_dev == other.st_dev &&
           one.st_ino == other.st_ino;
}

/* False, with the reason given, if it cannot be looked into. */
static bool survey_its_folder(const struct facts *facts, const struct settings *settings,
                              const struct survey *ours, struct survey *its) {
    char path[PATH_MAX];
    folder_locate(settings->state_dir, path);
    bool is_auto = strcmp(settings->state_dir, "auto") == 0;
    const char *name = is_auto ? path : settings->state_dir, *here = facts_path_here(facts, name);
    const char *shortest = is_same_file(here, name) ? name : here;
    if (!survey_take(its, shortest, SURVEY_FRESH | SURVEY_QUIET)) {
        finding(PROBLEM, "%s. It is governed, but unseen until that state folder is mended",
                its->problem);
        return false;
    }
    if (its->folder.descriptor < 0 ? strcmp(name, ours->path) != 0
                                   : !is_same_file(here, ours->path))
        finding(WARNING,
                "its state folder is %s%s, and this command's is %s. To see it, add --state-dir %s",
                name, strcmp(name, ours->path) == 0 ? " in its own mount namespace" : "",
                ours->path[0] ? ours->path : "off", its->folder.descriptor < 0 ? name : shortest);
    return true;
}

/* True if it found the process's report. */
static bool look_in_its_folder(const struct facts *facts, const struct settings *settings,
                               const struct survey *ours) {
    struct survey its;
    if (!survey_its_folder(facts, settings, ours, &its))
        return false;
    const struct process *process = find_governed(&its, facts->pid);
    if (process)
        check_report(process);
    else if (point_to_descendants(&its, facts->pid) == 0)
        finding(WARNING,
                "it has no report yet. One appears at its first use of a GPU, or with "
                "--host once it has freed 4MiB of large blocks. Send it a request, and ask again");
    return process != NULL;
}

/* For a process that has the library, but is not in this command's state folder. */
static void check_unlisted(const struct facts *facts, const struct survey *survey) {
    char *const *environment = environment_of(facts);
    struct settings settings;
    environment_read(environment, &settings);
    if (settings.mode == MODE_OFF)
        finding(PROBLEM,
                "its VRAMGOV_MODE is off, so the library does nothing. Restart it without");
    else if (settings.state_dir[0] == '\0')
        finding(WARNING, "its VRAMGOV_STATE_DIR is off, so only its log says more. To see and "
                         "command it, restart it without");
    else if (facts->effective_user != geteuid())
        finding(WARNING,
                "its state folder is private to its user. For the rest, use sudo -u '#%u' "
                "vramgov doctor %d",
                (unsigned)facts->effective_user, facts->pid);
    else if (look_in_its_folder(facts, &settings, survey))
        return;
    settings_parse(&settings, environment, finding_of_setting);
}

static void check_loaded_library(const struct facts *facts) {
    finding(OK, "%s (%d) has loaded %s", facts->name, facts->pid, facts->library);
    if (facts->library_is_deleted)
        finding(WARNING, "that file has since been replaced or removed, which does the process no "
                         "harm. Restart it to use the one that is installed now");
}

static void explain_unreadable(const struct facts *facts) {
    if (facts->is_privileged)
        finding(PROBLEM,
                "%s (%d) has privileges from setuid, setgid or file capabilities, so the loader "
                "drops " PRELOAD_VARIABLE " for it. Use a copy of the program without them",
                facts->name, facts->pid);
    else
        finding(PROBLEM,
                "%s (%d), of user %u, cannot be inspected by this user. Use sudo vramgov doctor %d",
                facts->name, facts->pid, (unsigned)facts->effective_user, facts->pid);
}

void check_process(int pid, const struct survey *survey) {
    const struct process *governed = find_governed(survey, pid);
    struct facts facts = {0};
    bool exists = facts_read_all(pid, &facts);
    if (facts.library)
        check_loaded_library(&facts);
    if (governed) {
        check_report(governed);
    } else if (!exists || (facts.is_zombie && !facts.library)) {
        finding(PROBLEM,
                "no running process has the pid %d. vramgov status lists those that are governed",
                pid);
    } else if (!facts.is_readable) {
        explain_unreadable(&facts);
    } else if (facts.library) {
        check_unlisted(&facts, survey);
    } else {
        finding(PROBLEM, "%s (%d) has not loaded vramgov: %s", facts.name, pid,
                absence_explain(&facts));
        point_to_descendants(survey, pid);
    }
}
