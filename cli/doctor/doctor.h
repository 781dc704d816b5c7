/* The parts of `doctor`. */
#pragma once

#include "cli/client/client.h"
#include "cli/run/run.h"

/* The checks, which print findings. */

/* The installation, the settings, the state folder, the program if one is given, and the GPUs. */
void check_setup(const struct options *options, const struct snapshot *snapshot, bool for_host,
                 uint64_t timeout_ns);
/* Any process, governed or not. */
void check_process(int pid, const struct snapshot *snapshot);
/* What a governed process says of itself. */
void check_report(const struct process *process);

/* findings.c: one escaped line on stdout each. A warning or a problem must say what to do. */

enum severity {
    OK,
    WARNING,
    PROBLEM,
    SEVERITY_COUNT,
};

extern size_t finding_counts[SEVERITY_COUNT];

__attribute__((format(printf, 2, 3))) void finding(enum severity severity, const char *format, ...);
settings_complaint_fn finding_of_setting;

/* probe.c: tries the library and the driver in a child process, since either may crash or hang. */

#define PROBE_TIMEOUT_NS (60 * SECOND)

/* The child, `vramgov __probe LIBRARY [DEVICE]`, prints lines that start with these. */
#define PROBE_LOADED "loaded"
#define PROBE_NO_GPU "no-gpu "       /* why */
#define PROBE_DRIVER_FAILS "broken " /* what failed */
#define PROBE_COUNT "count "         /* of devices */
#define PROBE_CARD "card "           /* its index, UUID and bytes */
#define PROBE_NAME "name "
#define PROBE_DEVICE_FAILS "unusable " /* what failed */

enum {
    PROBE_NO_DEVICE = -1, /* only load the library */
};

struct probe {
    struct strings lines; /* all of the child's output, including the library's log in JSON */
    const char *failure;  /* such as "crashed (Aborted)", or NULL if the child exited with 0 */
};

struct probe probe_run(const char *library, int device, uint64_t timeout_ns);

/* process_info_linux.c and process_info_darwin.c: what the system says of another process. */

struct process_info {
    int pid, parent;
    const char *name;
    struct credentials starter; /* the real user and group */
    uid_t effective_user;
    bool is_zombie;
    bool is_privileged; /* by setuid, setgid or file capabilities */

    /* Only process_info_read_all fills in the rest, and only if this user may read it. */
    bool is_readable;
    const char *program;        /* the executable's path, as that process sees it */
    const char *program_here;   /* a path by which this process can open the executable */
    struct strings environment; /* at the start of that process */
    const char *library;        /* vramgov's, if it is loaded */
    bool library_is_deleted;
};

/* False if there is no such process. */
bool process_info_read(int pid, struct process_info *info);
bool process_info_read_all(int pid, struct process_info *info);

/* A path by which this process can reach the file that the other process calls `path`. */
const char *process_info_path_here(const struct process_info *info, const char *path);
