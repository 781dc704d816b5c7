#pragma once

#include "cli/doctor/facts.h"

/* Why the library is not loaded in a process, and what to do. */
const char *absence_explain(const struct facts *facts);
