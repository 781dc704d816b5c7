/* The input is a file that `vramgov run` or `doctor` is asked about. No reader leaves its bounds,
 * and whatever they name is in it. */
#include <elf.h>

#include "cli/run/run.h"
#include "tests/fuzz/fuzz.h"

static struct span file;

/* The linker sends these calls here: a read past the end of a mapping would go unseen. */

struct span __wrap_image_map(const char *path) {
    (void)path;
    return file;
}

void __wrap_image_unmap(struct span image) {
    (void)image;
}

/* The command frees no string or list, since it soon ends. So these come from a pool that is
 * emptied for each input. */

static struct piece {
    struct piece *older;
    char bytes[];
} * newest;

static void *from_pool(size_t size) {
    struct piece *piece = calloc(1, sizeof *piece + size);
    CHECK(piece);
    piece->older = newest;
    return (newest = piece)->bytes;
}

char *__wrap_strndup(const char *text, size_t most) {
    size_t length = strnlen(text, most);
    return memcpy(from_pool(length + 1), text, length);
}

void *__wrap_realloc(void *old, size_t size) {
    size_t __sanitizer_get_allocated_size(const volatile void *);
    void *grown = from_pool(size);
    if (old)
        memcpy(grown, old,
               __sanitizer_get_allocated_size((struct piece *)old - 1) - sizeof(struct piece));
    return grown;
}

static void empty_pool(void) {
    for (struct piece *piece; (piece = newest); free(piece))
        newest = piece->older;
}

void fuzz_start(void) {
}

static bool holds(struct span span, const char *text) {
    return memmem(span.start, span.length, text, strlen(text)) != NULL;
}

static void check_binary(void) {
    struct binary binary = binary_inspect("");
    Elf64_Ehdr header = {0};
    memcpy(&header, file.start, file.length < sizeof header ? file.length : sizeof header);
    if (memcmp(header.e_ident, ELFMAG, SELFMAG) != 0) {
        CHECK(!binary.loader && !binary.is_static);
    } else if (file.length >= sizeof header) {
        bool is_x86_64 = header.e_ident[EI_CLASS] == ELFCLASS64 &&
                         header.e_ident[EI_DATA] == ELFDATA2LSB && header.e_machine == EM_X86_64;
        CHECK(is_x86_64 == (binary.architectures == ARCHITECTURE_X86_64) && !binary.is_hardened);
    }
    CHECK(!binary.loader || (holds(file, binary.loader) && !binary.is_static));
    CHECK(!binary.is_hardened || binary.architectures != 0);
    CHECK(!binary_exports("", "dlsym") || holds(file, "dlsym"));
}

static void check_script(void) {
    struct strings words = script_interpreter("");
    CHECK(words.count <= 2 && (words.count == 0 || memcmp(file.start, "#!", 2) == 0));
    for (size_t i = 0; i < words.count; i++)
        CHECK(holds(file, words.items[i]) && !strchr(words.items[i], '\n'));
    struct span rest = file;
    for (size_t number = script_line_that_drops_preload(""); number > 0; number--) {
        struct span line = text_cut(&rest, '\n');
        CHECK(number > 1 || holds(line, "LD_PRELOAD"));
    }
}

void fuzz_one(struct span input) {
    file = input;
    check_binary();
    check_script();
    empty_pool();
}
