#pragma once

#include <stdio.h>

#include "cli/survey.h"

/* In Prometheus's text format. Dashboards rely on the names, and docs/command.md lists each. */
void prometheus_write(FILE *stream, const struct survey *survey);
