/* Shows the program a card of the size of its limit. */
#pragma once

#include <stdbool.h>

#include "policy/budget.h"
#include "shim/cuda/api.h"

/* For a device whose account is open. */
struct card card_view(int device, struct card real);

CUresult card_get_info(PFN_cuMemGetInfo_v3020 real, size_t *free_bytes, size_t *total_bytes);
CUresult card_get_total(PFN_cuDeviceTotalMem_v3020 real, size_t *bytes, CUdevice device);

/* Notes how much of the card is in use outside the books, for the summary at exit. */
void card_look_once(int account);

/* As in struct backend. */
bool card_measure(int device, struct card *card);
