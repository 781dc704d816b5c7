/* The doctor's checks. Each prints its findings. */
#pragma once

#include "cli/options.h"
#include "cli/survey.h"

/* The library's path, or NULL if it is missing or does not load. */
const char *check_installation(bool for_host, uint64_t patience_ns);
void check_settings(const struct options *options, struct settings *settings);
void check_state_folder(const struct survey *survey, const struct settings *settings);
/* Without running it. `library` may be NULL. */
void check_program(char *const *words, const char *library);
/* The only one that touches a GPU. */
void check_gpus(const char *library, const struct settings *settings, uint64_t patience_ns);

/* Any process, governed or not. */
void check_process(int pid, const struct survey *survey);
/* What a governed process says of itself. */
void check_report(const struct process *process);
