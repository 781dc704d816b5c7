/* Which device, and so which account, a call is about. Each function that gives an account has
 * opened it. Their errors are the driver's. */
#pragma once

#include "policy/budget.h"
#include "policy/uuid.h"
#include "shim/cuda/api.h"
#include "shim/limit.h"

struct place {
    CUcontext context;
    int device;
};

static inline bool devices_in_range(CUdevice device) {
    return device >= 0 && device < MOST_DEVICES;
}

static inline int devices_or_any(CUdevice device) {
    return devices_in_range(device) ? device : ANY_DEVICE;
}

CUresult devices_open(CUdevice device);
CUresult devices_of_thread(struct place *place);
CUresult devices_of_context(CUcontext context, struct place *place);
CUresult devices_of_stream(CUstream stream, struct place *place);

/* Makes some context of the device current, until contexts_pop. False if it has none. */
bool devices_enter(int device);

/* ACCOUNT_PINNED for the host, and ANY_DEVICE for a location that says nothing. */
CUresult devices_of_location(CUmemLocation location, int *account);

/* -1 if the driver cannot say. */
int devices_attribute(CUdevice device, CUdevice_attribute attribute);

/* As in struct backend. It gives 0 until the program has called cuInit. */
int devices_list(struct uuid *uuids);

/* For a call that is about to make a context: lifecycle_check_limits, unless there is no such
 * device. The program may then go on without a GPU. */
void devices_check_limits(CUdevice device);

/* What a hook returns if it cannot keep the books. Usually the call is bad, and would fail in the
 * same way. If it is not, it must still not get past a limit. */
#define WITHOUT_BOOKS(error, call) (limit_is_enforced() ? (error) : (call))
