#include "cli/doctor/facts.h"

#include <errno.h>
#include <libproc.h>
#include <string.h>
#include <sys/proc.h>
#include <sys/stat.h>
#include <sys/sysctl.h>

#include "cli/library.h"
#include "cli/program/image.h"

bool facts_read(int pid, struct facts *facts) {
    struct proc_bsdshortinfo info;
    if (proc_pidinfo(pid, PROC_PIDT_SHORTBSDINFO, 0, &info, sizeof info) != sizeof info)
        return false;
    *facts = (struct facts){
        .pid = pid,
        .parent = (int)info.pbsi_ppid,
        .name = string_of((struct span){info.pbsi_comm, sizeof info.pbsi_comm}),
        .starter = {info.pbsi_ruid, info.pbsi_rgid},
        .effective_user = info.pbsi_uid,
        .is_zombie = info.pbsi_status == SZOMB,
        .is_privileged = info.pbsi_uid != info.pbsi_ruid || info.pbsi_gid != info.pbsi_rgid,
    };
    return true;
}

/* The count of arguments, the program's path, padding, the arguments, and the environment. */
static void parse_arguments(struct span rest, struct facts *facts) {
    uint64_t count = image_little_endian(rest, 0, sizeof(int));
    rest = image_part(rest, sizeof(int), rest.length);
    text_cut(&rest, '\0');
    while (rest.length > 0 && rest.start[0] == '\0')
        text_cut(&rest, '\0');
    for (; rest.length > 0 && count > 0; count--)
        text_cut(&rest, '\0');
    while (rest.length > 0 && rest.start[0] != '\0')
        words_add(&facts->environment, string_of(text_cut(&rest, '\0')));
}

static bool is_replaced(const struct vnode_info_path *mapped) {
    struct stat now;
    return stat(mapped->vip_path, &now) == 0 ? now.st_ino != mapped->vip_vi.vi_stat.vst_ino
                                             : errno == ENOENT;
}

static void find_library(struct facts *facts) {
    struct proc_regionwithpathinfo region;
    for (uint64_t address = 0; proc_pidinfo(facts->pid, PROC_PIDREGIONPATHINFO, address, &region,
                                            sizeof region) == sizeof region;
         address = region.prp_prinfo.pri_address + region.prp_prinfo.pri_size)
        if (library_is_named_by(region.prp_vip.vip_path)) {
            facts->library = string_format("%s", region.prp_vip.vip_path);
            facts->library_is_deleted = is_replaced(&region.prp_vip);
            return;
        }
}

bool facts_read_all(int pid, struct facts *facts) {
    static char arguments[1024 * 1024];
    if (!facts_read(pid, facts))
        return false;
    size_t size = sizeof arguments;
    facts->is_readable =
        sysctl((int[]){CTL_KERN, KERN_PROCARGS2, pid}, 3, arguments, &size, NULL, 0) == 0;
    if (facts->is_readable)
        parse_arguments((struct span){arguments, size}, facts);
    char path[PROC_PIDPATHINFO_MAXSIZE] = "";
    proc_pidpath(pid, path, sizeof path);
    facts->program = facts->program_here = string_format("%s", path);
    find_library(facts);
    return true;
}

const char *facts_path_here(const struct facts *facts, const char *path) {
    (void)facts;
    return path;
}
