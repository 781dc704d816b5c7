#include <errno.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "cli/complain.h"
#include "cli/options.h"
#include "cli/shared_flags.h"
#include "cli/view/prometheus.h"
#include "os/os.h"

enum {
    FLAG_OUTPUT,
    FLAG_INTERVAL,
    FLAG_STATE_DIR,
};

const struct usage METRICS_USAGE = {
    .synopsis = "[FLAG]...",
    .description = "Prints the figures of governed processes in Prometheus's text format. For "
                   "node_exporter's textfile collector:\n"
                   "  vramgov metrics --output TEXTFILE_DIR/vramgov.prom --interval 15s",
    .flags = {{"output", "FILE", "Replace this file atomically, instead of printing"},
              {"interval", "TIME", "Repeat this often, until it is ended or fails"},
              STATE_DIR_FLAG},
};

/* These two return 0 or an errno value. */

static int fill_and_close(int descriptor, const struct survey *survey) {
    /* The collector runs as another user. */
    FILE *stream = fchmod(descriptor, 0644) == 0 ? fdopen(descriptor, "w") : NULL;
    if (!stream) {
        int error = errno;
        close(descriptor);
        return error;
    }
    prometheus_write(stream, survey);
    int error = ferror(stream) ? errno : 0;
    return fclose(stream) == 0 ? error : errno;
}

static int replace(const char *path, const struct survey *survey) {
    char draft[PATH_MAX];
    if (snprintf(draft, sizeof draft, "%s.new-XXXXXX", path) >= (int)sizeof draft)
        return ENAMETOOLONG;
    int descriptor = mkstemp(draft);
    if (descriptor < 0)
        return errno;
    int error = fill_and_close(descriptor, survey);
    if (error == 0 && rename(draft, path) != 0)
        error = errno;
    if (error != 0)
        unlink(draft);
    return error;
}

static enum status write_file(const char *path, const struct survey *survey) {
    struct stat facts;
    if (lstat(path, &facts) == 0 && !S_ISREG(facts.st_mode))
        return complain("will not replace %s: it is %s", path,
                        S_ISDIR(facts.st_mode)   ? "a folder. Name a file in it"
                        : S_ISLNK(facts.st_mode) ? "a link. Name the file itself"
                                                 : "not a regular file");
    sigset_t all, previous; /* so that no signal leaves the draft behind */
    sigfillset(&all);
    sigprocmask(SIG_BLOCK, &all, &previous);
    int error = replace(path, survey);
    sigprocmask(SIG_SETMASK, &previous, NULL);
    return error == 0 ? STATUS_OK : complain("cannot write %s: %s", path, strerror(error));
}

static enum status write_once(const char *state_dir, const char *path, unsigned manner) {
    struct survey survey;
    enum status status = STATUS_OK;
    if (!survey_take(&survey, state_dir, SURVEY_FRESH | manner))
        status = manner & SURVEY_QUIET ? complain("%s", survey.problem) : STATUS_FAILED;
    else if (path && strcmp(path, "-") != 0)
        status = write_file(path, &survey);
    else
        prometheus_write(stdout, &survey);
    survey_free(&survey);
    return status;
}

enum status metrics_command(int count, char **arguments) {
    struct options options = options_parse(count, arguments);
    const char *path = options.flags[FLAG_OUTPUT];
    uint64_t interval_ns = shared_flags_interval("metrics", options.flags[FLAG_INTERVAL], NEVER);
    if (path && path[0] == '\0')
        return complain_of_usage("metrics", "--output needs the name of a file");
    signal(SIGXFSZ, SIG_IGN); /* an error says more */
    for (unsigned manner = 0;; manner = SURVEY_QUIET) {
        uint64_t next_ns = add_sat(os_now_ns(), interval_ns);
        enum status status = write_once(options.flags[FLAG_STATE_DIR], path, manner);
        if (status != STATUS_OK || interval_ns == NEVER || fflush(stdout) != 0)
            return status;
        os_sleep(sub_sat(next_ns, os_now_ns()));
    }
}
