/* Whether output is in the form that its readers expect. Written from the formats' own rules. */
#pragma once

#include <stdbool.h>

/* Valid UTF-8, with no control character but the line feed. */
bool is_plain_text(const char *text);
/* And none that would have a terminal reorder a line. */
bool is_safe_on_a_terminal(const char *text);

/* One value, by RFC 8259. Its numbers have no sign or exponent. */
bool is_json(const char *text);

/* The text format, with no series twice, for which a collector would refuse the whole file. */
bool is_prometheus(const char *text);
