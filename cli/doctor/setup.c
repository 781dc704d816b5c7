/* What is checked before a program starts, the GPUs aside. */
#include <errno.h>
#include <libgen.h>
#include <string.h>
#include <unistd.h>

#include "base/version.h"
#include "cli/doctor/checks.h"
#include "cli/doctor/findings.h"
#include "cli/doctor/probe.h"
#include "cli/environment.h"
#include "cli/library.h"
#include "cli/platform.h"
#include "cli/program/binary.h"
#include "cli/program/obstacles.h"

enum {
    GPU_FEATURES = FEATURE_LIMIT | FEATURE_HEARTBEAT |
                   (ON_A_MAC ? FEATURE_WIRE : FEATURE_REUSE | FEATURE_SPILL),
};

const char *check_installation(bool for_host, uint64_t timeout_ns) {
    struct library library = library_find(for_host);
    if (!library.path) {
        finding(PROBLEM, "%s", library.problem);
        return NULL;
    }
    struct probe probe = probe_run(library.path, PROBE_NO_DEVICE, timeout_ns);
    if (!probe.mishap) {
        finding(OK, "vramgov " VRAMGOV_VERSION " has its library, and it loads: %s", library.path);
        return library.path;
    }
    finding(PROBLEM, "%s does not load: a trial %s%s%s. Install a build of vramgov for this system",
            library.path, probe.mishap, probe.lines.count > 0 ? ", and said: " : "",
            probe.lines.count > 0 ? probe.lines.items[0] : "");
    return NULL;
}

static void check_log_file(const char *path) {
    const char *folder = dirname(string_format("%s", path));
    if (path[0] == '\0' || strchr(folder, '%'))
        return;
    bool is_folder = access(string_format("%s/.", path), F_OK) == 0;
    if (is_folder || access(access(path, F_OK) == 0 ? path : folder, W_OK) != 0)
        finding(WARNING,
                "the log would go to stderr, since %s cannot be written: %s. Make its folder, or "
                "choose another",
                path, strerror(is_folder ? EISDIR : errno));
}

static void check_mode(const struct settings *settings) {
    if (settings->mode == MODE_OFF)
        finding(PROBLEM, "VRAMGOV_MODE is off, so the library does nothing. Unset it");
    if (settings->mode == MODE_OBSERVE)
        finding(WARNING, "VRAMGOV_MODE is observe, so nothing is enforced. Unset it to govern");
}

/* Whether a program will use a GPU that is there cannot be told without running it. */
static void check_use_of_gpu(const struct settings *settings, const struct gpus *gpus,
                             bool for_host) {
    bool has_gpu = ON_A_MAC || !gpus->is_absent;
    for (const struct setting *each = SETTINGS; each < SETTINGS + SETTINGS_COUNT; each++) {
        char value[128] = "";
        settings_show(settings, each, value, sizeof value);
        if (!(each->traits & ANNOUNCED) || each->needs & ~GPU_FEATURES ||
            !settings_was_given(settings, each->variable) || strcmp(value, "off") == 0)
            continue;
        bool needs_gpu = each->needs & ~FEATURE_REUSE;
        if (needs_gpu && (for_host || !has_gpu))
            finding(WARNING,
                    "%s=%s has no effect %s: it is for GPUs alone. To limit host memory, use a "
                    "cgroup",
                    each->variable, value,
                    has_gpu ? "on a program that runs on the CPU" : "on a machine with no GPU");
        else if (!for_host && !has_gpu)
            finding(WARNING,
                    "%s=%s has no effect on a machine with no GPU, except for MLX. Add --host",
                    each->variable, value);
    }
}

static void check_devices(const struct settings *settings, const struct gpus *gpus) {
    if (gpus->count > 0 && gpus->described_count == gpus->count)
        settings_check_devices(settings, gpus->uuids, gpus->count, finding_of_setting);
    for (int device = 0; device < gpus->described_count; device++)
        settings_check_card(settings, device, &gpus->uuids[device], gpus->capacity_bytes[device],
                            finding_of_setting);
}

void check_settings(const struct options *options, const struct gpus *gpus, bool for_host,
                    struct settings *settings) {
    size_t complaints_before = findings_complaint_count();
    environment_prepare(options, settings, finding_of_setting);
    settings_check(settings, GPU_FEATURES, finding_of_setting);
    check_use_of_gpu(settings, gpus, for_host);
    check_devices(settings, gpus);
    check_mode(settings);
    check_log_file(settings->log_file);
    char text[1024] = "";
    settings_describe(settings, GPU_FEATURES, text, sizeof text);
    if (findings_complaint_count() == complaints_before)
        finding(OK, "the settings are valid: %s", text);
}

void check_state_folder(const struct survey *survey, const struct settings *settings) {
    if (settings->state_dir[0] == '\0')
        finding(WARNING, "VRAMGOV_STATE_DIR is off, so processes cannot be seen or commanded, and "
                         "do not yield to one another. Unset it for those");
    else if (survey->problem[0] != '\0')
        finding(PROBLEM, "%s. Mend that state folder, or name another in VRAMGOV_STATE_DIR",
                survey->problem);
    else if (survey->folder.descriptor >= 0 && access(survey->path, W_OK) == 0)
        finding(OK, "the state folder %s is private, and has %zu governed process%s", survey->path,
                survey->count, survey->count == 1 ? "" : "es");
    else if (survey->folder.descriptor < 0 &&
             access(dirname(string_format("%s", survey->path)), W_OK) == 0)
        finding(OK, "the state folder %s will be made by the first governed process", survey->path);
    else
        finding(PROBLEM,
                "the state folder %s cannot be written: %s. Name another in VRAMGOV_STATE_DIR",
                survey->path, strerror(errno));
    if (survey->unreadable_count > 0)
        finding(WARNING,
                "%zu more there cannot be read, perhaps for being of another version. Restart them",
                survey->unreadable_count);
}

void check_program(char *const *words, const char *library) {
    struct launch launch = launch_resolve(words);
    const char *problem = launch.problem ? launch.problem : obstacle_in_launch(&launch, library);
    if (problem)
        finding(PROBLEM, "%s", problem);
    else if (!binary_inspect(launch.binary).architectures)
        finding(WARNING,
                "%s is no binary that can be read, and has no #! line. If it is a script, "
                "give it one",
                launch.binary);
    else if (launch.script)
        finding(OK, "%s runs in %s, which takes a preload", launch.script, launch.binary);
    else
        finding(OK, "%s takes a preload", launch.binary);
}
