/* Two promises of shim/os/ that Darwin keeps by means of its own. Status 0 if the named one holds.
 */
#include <dlfcn.h>
#include <errno.h>
#include <fcntl.h>
#include <pthread.h>
#include <signal.h>
#include <string.h>
#include <unistd.h>

#include "os/os.h"

#ifdef __APPLE__
#define CXX_LIBRARY "/usr/lib/libc++.1.dylib"
#else
#include "tests/integration/metal/programs/darwin_pipes.h"
#define CXX_LIBRARY "libstdc++.so.6"

/* The library's own would bring in the whole loader. */
void *os_symbol(void *library, const char *name) {
    return dlsym(library, name);
}
#endif

static void *write_to_broken_pipe(void *held) {
    int ends[2];
    *(bool *)held = pipe(ends) == 0 && close(ends[0]) == 0 && os_write(ends[1], "x", 1) == EPIPE &&
                    fcntl(ends[1], F_GETNOSIGPIPE) == 0;
    return NULL;
}

/* The main thread leaves the signal unblocked, and fatal. */
static bool raises_no_sigpipe(void) {
    bool held = false;
    pthread_t writer;
    signal(SIGPIPE, SIG_DFL);
    return pthread_create(&writer, NULL, write_to_broken_pipe, &held) == 0 &&
           pthread_join(writer, NULL) == 0 && held;
}

static void do_nothing(void *unused) {
    (void)unused;
}

static bool catches_exceptions(void) {
    void *library = dlopen(CXX_LIBRARY, RTLD_NOW);
    void (*throw_bad_alloc)(void *) = library ? dlsym(library, "_ZSt17__throw_bad_allocv") : NULL;
    return throw_bad_alloc && !os_call_catching(library, throw_bad_alloc, NULL) &&
           os_call_catching(library, do_nothing, NULL);
}

int main(int count, char **arguments) {
    bool is_sigpipe = count > 1 && strcmp(arguments[1], "sigpipe") == 0;
    return !(is_sigpipe ? raises_no_sigpipe() : catches_exceptions());
}
