/* Programs that confine themselves, or that a service manager confines. */
#include <errno.h>
#include <fcntl.h>
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <sched.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

#include "tests/integration/host/programs/scenario.h"

/* vramgov trusts a container's filter, and the tests may run in one. */
int access(const char *path, int mode) {
    return (int)syscall(SYS_faccessat, AT_FDCWD, strncmp(path, "/.docker", 8) ? path : "", mode);
}

/* The argument has the numbers of the allowed system calls. Any other kills the process. */
static void install_filter(void) {
    static struct sock_filter rules[BPF_MAXINSNS] = {
        BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(struct seccomp_data, nr))};
    unsigned short count = 1;
    for (char *rest = (char *)scenario_argument(); *rest;) {
        unsigned number = strtoul(rest, &rest, 10);
        rules[count++] = (struct sock_filter)BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, number, 0, 1);
        rules[count++] = (struct sock_filter)BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW);
    }
    rules[count++] = (struct sock_filter)BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_KILL_PROCESS);
    CHECK(prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) == 0);
    CHECK(prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, &(struct sock_fprog){count, rules}) == 0);
}

static void work_and_see_it_trimmed(void) {
    size_t before = resident_bytes();
    for (int round = 0; round < 3; round++) {
        use_blocks(8, 4 * MIB);
        use_blocks(1, 40 * MIB);
    }
    CHECK(resident_bytes() > before + 30 * MIB);
    EVENTUALLY(resident_bytes() < before + 8 * MIB);
}

SCENARIO(under_a_filter) {
    install_filter();
    work_and_see_it_trimmed();
}

static void start_the_worker(void) {
    use_blocks(8, 4 * MIB);
    EVENTUALLY(worker_count() == 1);
}

SCENARIO(a_new_user_namespace) {
    start_the_worker();
    CHECK(unshare(CLONE_NEWUSER) == 0);
    work_and_see_it_trimmed();
}

SCENARIO(a_childs_user_namespace) {
    int line[2];
    char path[64];
    CHECK(pipe(line) == 0);
    pid_t child = fork();
    if (child == 0)
        _exit(prctl(PR_SET_PDEATHSIG, SIGKILL) || unshare(CLONE_NEWUSER) || close(line[1]) ||
              pause());
    CHECK(close(line[1]) == 0 && read(line[0], path, 1) == 0);
    snprintf(path, sizeof path, "/proc/%d/ns/user", child);
    int space = open(path, O_RDONLY);
    CHECK(kill(child, SIGKILL) == 0 && wait(NULL) == child);
    start_the_worker();
    CHECK(setns(space, CLONE_NEWUSER) == 0);
    work_and_see_it_trimmed();
}

SCENARIO(a_call_that_fails_anyway) {
    start_the_worker();
    CHECK(unshare(-1) == -1 && errno == EINVAL);
    CHECK(setns(-1, 0) == -1 && errno == EBADF);
    work_and_see_it_trimmed();
}
