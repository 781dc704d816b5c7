#include "cli/doctor/process_info.h"

#include <errno.h>
#include <libproc.h>
#include <sys/proc.h>
#include <sys/stat.h>
#include <sys/sysctl.h>

bool process_info_read(int pid, struct process_info *info) {
    struct proc_bsdshortinfo bsd;
    if (proc_pidinfo(pid, PROC_PIDT_SHORTBSDINFO, 0, &bsd, sizeof bsd) != sizeof bsd)
        return false;
    *info = (struct process_info){
        .pid = pid,
        .parent = (int)bsd.pbsi_ppid,
        .name = string_of((struct span){bsd.pbsi_comm, sizeof bsd.pbsi_comm}),
        .starter = {bsd.pbsi_ruid, bsd.pbsi_rgid},
        .effective_user = bsd.pbsi_uid,
        .is_zombie = bsd.pbsi_status == SZOMB,
        .is_privileged = bsd.pbsi_uid != bsd.pbsi_ruid || bsd.pbsi_gid != bsd.pbsi_rgid,
    };
    return true;
}

/* The count of arguments, the program's path, padding, the arguments, and the environment. */
static void parse_arguments(struct span rest, struct process_info *info) {
    int count;
    if (rest.length < sizeof count)
        return;
    memcpy(&count, rest.start, sizeof count);
    rest = (struct span){rest.start + sizeof count, rest.length - sizeof count};
    text_cut(&rest, '\0');
    while (rest.length > 0 && rest.start[0] == '\0')
        text_cut(&rest, '\0');
    for (; rest.length > 0 && count > 0; count--)
        text_cut(&rest, '\0');
    while (rest.length > 0 && rest.start[0] != '\0')
        strings_add(&info->environment, string_of(text_cut(&rest, '\0')));
}

static bool is_replaced(const struct vnode_info_path *mapped) {
    struct stat now;
    return stat(mapped->vip_path, &now) == 0 ? now.st_ino != mapped->vip_vi.vi_stat.vst_ino
                                             : errno == ENOENT;
}

static void find_library(struct process_info *info) {
    struct proc_regionwithpathinfo region;
    for (uint64_t address = 0; proc_pidinfo(info->pid, PROC_PIDREGIONPATHINFO, address, &region,
                                            sizeof region) == sizeof region;
         address = region.prp_prinfo.pri_address + region.prp_prinfo.pri_size)
        if (library_is_named_by(region.prp_vip.vip_path)) {
            info->library = string_format("%s", region.prp_vip.vip_path);
            info->library_is_deleted = is_replaced(&region.prp_vip);
            return;
        }
}

bool process_info_read_all(int pid, struct process_info *info) {
    static char arguments[1024 * 1024];
    if (!process_info_read(pid, info))
        return false;
    size_t size = sizeof arguments;
    info->is_readable =
        sysctl((int[]){CTL_KERN, KERN_PROCARGS2, pid}, 3, arguments, &size, NULL, 0) == 0;
    if (info->is_readable)
        parse_arguments((struct span){arguments, size}, info);
    char path[PROC_PIDPATHINFO_MAXSIZE] = "";
    proc_pidpath(pid, path, sizeof path);
    info->program = info->program_here = string_format("%s", path);
    find_library(info);
    return true;
}

const char *process_info_path_here(const struct process_info *info, const char *path) {
    (void)info;
    return path;
}
