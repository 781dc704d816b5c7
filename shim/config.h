/* This process's settings, read from the environment once, when the library is loaded. */
#pragma once

#include "policy/settings.h"

const struct settings *config(void);

/* VRAMGOV_NAME, or else the program's. */
const char *config_name(void);

bool config_has_errors(void);

/* Complaints wait for this call, so that a shell that merely inherits the preload stays silent. */
void config_report(settings_complaint_fn *report);
