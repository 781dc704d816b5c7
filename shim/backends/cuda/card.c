/* Shows the program a card of the size of its limit. */
#include <stdatomic.h>

#include "base/compiler.h"
#include "base/units.h"
#include "policy/budget.h"
#include "shim/backends/cuda/driver/api.h"
#include "shim/backends/cuda/driver/driver.h"
#include "shim/backends/cuda/hooks.h"
#include "shim/backends/cuda/spill/internal.h"
#include "shim/core/accounts.h"
#include "shim/core/blocks.h"
#include "shim/core/governor.h"
#include "shim/core/limit.h"
#include "shim/runtime/gate.h"

/* The program has freed what the own cache holds, and gets it back on asking. A server that sizes
 * itself from free memory must not come out smaller under vramgov. */
struct card card_view(int device, struct card real) {
    CUDA_BACKEND.recount(device);
    accounts_note_card(device, real);
    struct budget budget = accounts_read(device).budget;
    return budget_view(&budget, real, blocks_cached_bytes(device));
}

/* The driver first judges the program's own arguments, either of which may be NULL. */
CUresult card_get_info(PFN_cuMemGetInfo_v3020 real, size_t *free_bytes, size_t *total_bytes) {
    free_sweep_without_waiting();
    RETURN_IF_FAILED(real(free_bytes, total_bytes));
    size_t real_free = free_bytes ? *free_bytes : 0, real_total = total_bytes ? *total_bytes : 0;
    struct device_context place;
    CUresult result = devices_of_thread(&place);
    if (result == CUDA_SUCCESS && !(free_bytes && total_bytes))
        result = real(&real_free, &real_total);
    if (result != CUDA_SUCCESS)
        return WITHOUT_BOOKS(result, CUDA_SUCCESS);

    struct card view = card_view(place.device, (struct card){real_total, real_free});
    if (free_bytes)
        *free_bytes = view.free_bytes;
    if (total_bytes)
        *total_bytes = view.total_bytes;
    return CUDA_SUCCESS;
}

CUresult card_get_total(PFN_cuDeviceTotalMem_v3020 real, size_t *bytes, CUdevice device) {
    RETURN_IF_FAILED(real(bytes, device));
    if (!bytes || !limit_is_enforced())
        return CUDA_SUCCESS;
    RETURN_IF_FAILED(devices_open(device));
    *bytes = min_u64(*bytes, accounts_read(device).budget.limit_bytes);
    return CUDA_SUCCESS;
}

static atomic_bool has_looked[ACCOUNT_COUNT];

COLD static void look(int account) {
    struct device_context place;
    if (!governor_enter())
        return;
    size_t free_bytes = 0, total_bytes = 0;
    has_looked[account] = true;
    if (devices_of_thread(&place) == CUDA_SUCCESS && place.device == account &&
        DRIVER_CALL(cuMemGetInfo_v2, &free_bytes, &total_bytes) == CUDA_SUCCESS)
        accounts_note_card(account, (struct card){total_bytes, free_bytes});
    gate_leave();
}

void card_look_once(int account) {
    if (!has_looked[account])
        look(account);
}

bool card_measure(int device, struct card *card) {
    if (!devices_enter(device))
        return false;
    size_t free_bytes = 0, total_bytes = 0;
    CUresult result = DRIVER_CALL(cuMemGetInfo_v2, &free_bytes, &total_bytes);
    contexts_pop();
    *card = (struct card){total_bytes, free_bytes};
    return result == CUDA_SUCCESS;
}
