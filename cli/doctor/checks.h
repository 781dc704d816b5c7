/* The doctor's checks. Each prints its findings. */
#pragma once

#include "cli/doctor/probe.h"
#include "cli/options.h"
#include "cli/survey.h"

/* The machine's NVIDIA GPUs. Zeroed, it says that nothing is known of them. */
struct gpus {
    struct probe first; /* of the driver, and of device 0 */
    bool is_absent;
    int count, described_count;
    struct uuid uuids[MAX_DEVICES];
    uint64_t capacity_bytes[MAX_DEVICES];
};

/* Prints nothing. */
struct gpus find_gpus(const char *library, uint64_t timeout_ns);

/* The library's path, or NULL if it is missing or does not load. */
const char *check_installation(bool for_host, uint64_t timeout_ns);
void check_settings(const struct options *options, const struct gpus *gpus, bool for_host,
                    struct settings *settings);
void check_state_folder(const struct survey *survey, const struct settings *settings);
/* Without running it. `library` may be NULL. */
void check_program(char *const *words, const char *library);
/* Only this and find_gpus touch a GPU. */
void check_gpus(const char *library, const struct gpus *gpus, const struct settings *settings,
                uint64_t timeout_ns);

/* Any process, governed or not. */
void check_process(int pid, const struct survey *survey);
/* What a governed process says of itself. */
void check_report(const struct process *process);
