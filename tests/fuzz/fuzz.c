#include "tests/fuzz/fuzz.h"

#include <ftw.h>

static char scratch[] = "/dev/shm/vramgov-fuzz-XXXXXX";

static int remove_entry(const char *path, const struct stat *facts, int kind, struct FTW *place) {
    (void)facts, (void)kind, (void)place;
    return remove(path);
}

static void remove_scratch(void) {
    nftw(scratch, remove_entry, 4, FTW_DEPTH | FTW_PHYS);
}

int LLVMFuzzerInitialize(int *count, char ***arguments) {
    (void)count, (void)arguments;
    fuzz_start();
    return 0;
}

int LLVMFuzzerTestOneInput(const uint8_t *bytes, size_t length) {
    fuzz_one((struct span){(const char *)bytes, length});
    return 0;
}

void fuzz_fail(const char *file, int line, const char *condition) {
    fprintf(stderr, "%s:%d: %s does not hold\n", file, line, condition);
    remove_scratch();
    abort();
}

char *fuzz_take(struct span *input, char separator) {
    const char *end = memchr(input->start, separator, input->length);
    size_t length = end ? (size_t)(end - input->start) : input->length;
    char *copy = malloc(length + 1);
    CHECK(copy);
    memcpy(copy, input->start, length);
    copy[length] = '\0';
    length += end != NULL;
    *input = (struct span){input->start + length, input->length - length};
    return copy;
}

const char *fuzz_scratch(void) {
    static bool is_made;
    if (!is_made)
        CHECK(mkdtemp(scratch) && atexit(remove_scratch) == 0);
    is_made = true;
    return scratch;
}

bool fuzz_matches(struct pattern *pattern, const char *text) {
    if (!pattern->is_compiled)
        CHECK(regcomp(&pattern->compiled, pattern->source,
                      REG_EXTENDED | REG_NOSUB | pattern->flags) == 0);
    pattern->is_compiled = true;
    return regexec(&pattern->compiled, text, 0, NULL, 0) == 0;
}
