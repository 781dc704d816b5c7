#include "cli/doctor/probe.h"

#include <errno.h>
#include <poll.h>
#include <signal.h>
#include <spawn.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

#include "base/units.h"
#include "cli/platform.h"
#include "cli/preload.h"
#include "os/os.h"

enum {
    OUTPUT_CAPACITY = 64 * 1024,
    POLL_MS = 20,
};

/* Spill is on, and the user's own settings have no say. */
static struct words environment_for(const char *library) {
    struct words variables = {0};
    words_add_all(&variables, (char *[]){"VRAMGOV_IDLE_SPILL=1h", "VRAMGOV_LOG_FORMAT=json",
                                         "VRAMGOV_STATE_DIR=off", NULL});
    words_add(&variables, string_format(PRELOAD_VARIABLE "=%s",
                                        preload_with(getenv(PRELOAD_VARIABLE), library)));
    for (char **entry = environ; *entry; entry++)
        if (!string_starts_with(*entry, "VRAMGOV_") &&
            !string_starts_with(*entry, PRELOAD_VARIABLE "="))
            words_add(&variables, *entry);
    return variables;
}

/* 0 or an errno value. */
static int start(const char *library, int device, int output, pid_t *child) {
    char own[PATH_MAX];
    if (!platform_own_path(own))
        return errno;
    char *arguments[] = {own, PROBE_COMMAND, (char *)library,
                         device == PROBE_NO_DEVICE ? NULL : string_format("%d", device), NULL};
    posix_spawn_file_actions_t actions;
    posix_spawn_file_actions_init(&actions);
    posix_spawn_file_actions_adddup2(&actions, output, STDOUT_FILENO);
    posix_spawn_file_actions_adddup2(&actions, output, STDERR_FILENO);
    signal(SIGCHLD, SIG_DFL); /* were it ignored, the child's status would be lost */
    int error = posix_spawn(child, own, &actions, NULL, arguments, environment_for(library).items);
    posix_spawn_file_actions_destroy(&actions);
    return error;
}

/* Appends what comes within the time. False if nothing did. */
static bool collect(int input, int timeout_ms, char output[OUTPUT_CAPACITY]) {
    char piece[4096];
    struct pollfd wanted = {input, POLLIN};
    ssize_t length = poll(&wanted, 1, timeout_ms) > 0 ? read(input, piece, sizeof piece) : 0;
    if (length > 0)
        text_append(output, OUTPUT_CAPACITY, "%.*s", (int)length, piece);
    return length > 0;
}

static const char *watch(pid_t child, int input, uint64_t timeout_ns, char *output) {
    uint64_t deadline_ns = add_sat(os_now_ns(), timeout_ns);
    int status = 0;
    while (waitpid(child, &status, WNOHANG) == 0) {
        if (os_now_ns() >= deadline_ns) {
            kill(child, SIGKILL); /* not awaited, since it may be stuck in the driver */
            return string_format("did not end within %s", units_duration(timeout_ns).text);
        }
        collect(input, POLL_MS, output);
    }
    while (os_now_ns() < deadline_ns && collect(input, 0, output))
        ;
    if (WIFSIGNALED(status))
        return string_format("crashed (%s)", strsignal(WTERMSIG(status)));
    return status == 0 ? NULL : string_format("ended with status %d", WEXITSTATUS(status));
}

struct probe probe_run(const char *library, int device, uint64_t timeout_ns) {
    int ends[2];
    if (pipe(ends) != 0)
        return (struct probe){.mishap = string_format("could not start: %s", strerror(errno))};
    char output[OUTPUT_CAPACITY] = "";
    pid_t child = 0;
    int error = start(library, device, ends[1], &child);
    const char *mishap = error ? string_format("could not start: %s", strerror(error))
                               : watch(child, ends[0], timeout_ns, output);
    close(ends[0]);
    close(ends[1]);
    return (struct probe){words_split(output, "\n"), mishap};
}

const char *probe_said(const struct probe *probe, const char *start) {
    for (size_t i = 0; i < probe->lines.count; i++)
        if (string_starts_with(probe->lines.items[i], start))
            return probe->lines.items[i] + strlen(start);
    return NULL;
}
