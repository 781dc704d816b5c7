/* This process's settings: read from the environment when the library is loaded, and changed since
 * only by `vramgov set`. */
#pragma once

#include "policy/settings.h"

/* Do not keep the pointer. Two calls may give different settings. */
const struct settings *config(void);
const struct settings *config_at_start(void);

/* For the worker. `changed` differs from the current settings in `setting` alone. */
void config_replace(const struct settings *changed, const struct setting *setting);

/* VRAMGOV_NAME, or else the program's. */
const char *config_name(void);

bool config_has_errors(void);

/* Complaints wait for this call, so that a shell that merely inherits the preload stays silent. */
void config_report(settings_complaint_fn *report);
