/* No-copy buffers, which are views of the program's own memory. llama.cpp's views of one model
 * overlap, so a device is charged for their union. */
#pragma once

#include "shim/metal/devices.h"

struct view;

/* Sets the bytes that no other view covers, for the caller to reserve. NULL without host memory. */
struct view *views_begin(struct device *device, struct range range, uint64_t *new_bytes);

/* Charges the view; with a nil buffer it ends at once. An ending view refunds what only it covered.
 */
void views_finish(struct view *view, id buffer);
void views_end(id buffer);
