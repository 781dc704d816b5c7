#include <string.h>

#include "cli/doctor/checks.h"
#include "cli/doctor/findings.h"
#include "cli/doctor/probe.h"

#define MESSAGE_KEY "\"event\":\"spill\",\"message\":\""
#define PASSED "spill is on"
#define FAILED_BECAUSE ", because "

/* The library's first word on spill, up to the end of its first sentence. NULL if it had none. */
static const char *logged_verdict(const struct probe *probe) {
    for (size_t i = 0; i < probe->lines.count; i++) {
        const char *message = strstr(probe->lines.items[i], MESSAGE_KEY);
        if (!message)
            continue;
        message += strlen(MESSAGE_KEY);
        const char *stop = strstr(message, ". ");
        return string_of(
            (struct span){message, stop ? (size_t)(stop - message) : strcspn(message, "\"")});
    }
    return NULL;
}

static void judge_spill(const char *gpu, const char *verdict, bool is_wanted) {
    const char *reason = verdict ? strstr(verdict, FAILED_BECAUSE) : NULL;
    if (verdict && string_starts_with(verdict, PASSED))
        finding(OK, "%s passes the spill probe", gpu);
    else if (reason)
        finding(is_wanted ? PROBLEM : WARNING, "%s fails the spill probe%s. %s", gpu, reason,
                is_wanted ? "Nothing will spill there, so use VRAMGOV_LIMIT instead"
                          : "These settings do not spill, so they work without it");
    else
        finding(WARNING, "%s could not be probed: %s. Try again when it has free memory", gpu,
                verdict ? verdict : "the library gave no verdict");
}

static void judge_device(int device, const struct probe *probe, const struct settings *settings) {
    const char *name = probe_said(probe, PROBE_NAME);
    const char *gpu =
        name ? string_format("GPU %d (%s)", device, name) : string_format("GPU %d", device);
    const char *failure = probe_said(probe, PROBE_DEVICE_FAILS);
    if (probe->mishap)
        finding(PROBLEM,
                "the spill probe of %s %s. Check the driver with nvidia-smi, and leave "
                "spill off",
                gpu, probe->mishap);
    else if (failure)
        finding(WARNING, "%s could not be probed: %s. Try again when it is free", gpu, failure);
    else
        judge_spill(gpu, logged_verdict(probe), settings_ask_for_spill(settings));
}

static void judge_driver(const struct probe *probe) {
    const char *absence = probe_said(probe, PROBE_NO_GPU);
    const char *failure = probe_said(probe, PROBE_DRIVER_FAILS);
    if (absence)
        finding(OK, "there is no NVIDIA GPU to probe (%s). For inference on the CPU, use --host",
                absence);
    else
        finding(PROBLEM, "the NVIDIA driver does not start: %s%s. Check it with nvidia-smi",
                failure ? "" : "a trial ", failure ? failure : probe->mishap);
}

static bool read_card(const char *line, struct uuid *uuid, uint64_t *capacity_bytes) {
    struct span rest = {line, strlen(line)}, digits = text_cut(&rest, ' ');
    return uuid_parse(digits.start, digits.length, uuid) && text_parse_number(rest, capacity_bytes);
}

struct gpus find_gpus(const char *library, uint64_t timeout_ns) {
    struct gpus gpus = {probe_run(library, 0, timeout_ns)};
    const char *said = probe_said(&gpus.first, PROBE_COUNT);
    gpus.is_absent = probe_said(&gpus.first, PROBE_NO_GPU);
    if (said)
        text_parse_index((struct span){said, strlen(said)}, INT32_MAX, &gpus.count);
    for (int device = 0; device < gpus.count && device < MAX_DEVICES; device++) {
        said = probe_said(&gpus.first, string_format(PROBE_CARD "%d ", device));
        if (!said || !read_card(said, &gpus.uuids[device], &gpus.capacity_bytes[device]))
            break;
        gpus.described_count++;
    }
    return gpus;
}

/* Each has a child of its own, so that one that hangs hides no other. */
void check_gpus(const char *library, const struct gpus *gpus, const struct settings *settings,
                uint64_t timeout_ns) {
    if (gpus->count == 0)
        judge_driver(&gpus->first);
    for (int device = 0; device < gpus->count; device++) {
        struct probe probe = device == 0 ? gpus->first : probe_run(library, device, timeout_ns);
        judge_device(device, &probe, settings);
    }
}
