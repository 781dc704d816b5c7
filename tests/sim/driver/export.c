/* Physical memory shared by file descriptor. Its lifetime is shared, but not its contents.
 *
 * The descriptor is one end of a socket pair, with a description waiting in it to be peeked at.
 * The exporter keeps the other end, which hangs up when every copy in every process is closed. */
#include <fcntl.h>
#include <poll.h>
#include <sys/socket.h>
#include <unistd.h>

#include "tests/sim/driver/sim.h"

struct description {
    size_t size;
    CUmemAllocationProp properties;
};

static struct exported {
    struct backing *backing;
    int own_end;
    struct exported *prev, *next;
} * exports;

void export_release_closed(void) {
    struct exported *each, *next;
    DL_FOREACH_SAFE(exports, each, next) {
        if (poll(&(struct pollfd){.fd = each->own_end}, 1, 0) != 1)
            continue;
        close(each->own_end);
        backing_release(each->backing);
        DL_DELETE(exports, each);
        free(each);
    }
}

CUresult sim_cuMemExportToShareableHandle(void *out, CUmemGenericAllocationHandle handle,
                                          CUmemAllocationHandleType type,
                                          unsigned long long flags) {
    struct backing *backing;
    TRY(vmm_find(handle, &backing));
    REQUIRE(out && flags == 0 && type == CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR);
    REQUIRE(backing->properties.requestedHandleTypes & type);
    int ends[2];
    if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends) != 0)
        return CUDA_ERROR_OPERATING_SYSTEM;
    struct description description = {backing->size, backing->properties};
    if (write(ends[0], &description, sizeof description) != sizeof description)
        die("cannot describe exported memory");
    struct exported *exported = new_object(sizeof *exported);
    *exported = (struct exported){backing, ends[0]};
    backing->references++;
    DL_APPEND(exports, exported);
    *(int *)out = ends[1];
    return CUDA_SUCCESS;
}

CUresult sim_cuMemImportFromShareableHandle(CUmemGenericAllocationHandle *out, void *shared,
                                            CUmemAllocationHandleType type) {
    REQUIRE(out && type == CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR);
    int descriptor = (int)(intptr_t)shared;
    struct description description;
    REQUIRE(recv(descriptor, &description, sizeof description, MSG_PEEK | MSG_DONTWAIT) ==
            sizeof description);
    CUdevice device;
    TRY(device_at(description.properties.location, &device));
    struct backing *backing = backing_import(device, description.size);
    backing->properties = description.properties;
    backing->descriptor = fcntl(descriptor, F_DUPFD_CLOEXEC, 0);
    *out = vmm_add_handle(backing);
    return CUDA_SUCCESS;
}
