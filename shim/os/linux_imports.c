#include "shim/os/linux.h"

#include <string.h>

#include "shim/os/linux_walk.h"

struct search {
    const char *prefix;
    os_import_visitor *visit;
    void *argument;
    struct os_progress *progress;
    size_t position;
};

/* The loader has already relocated most dynamic sections, but not a read-only one. */
static const void *table_of(const struct dl_phdr_info *library, const ElfW(Dyn) * entry, int tag) {
    for (; entry->d_tag != DT_NULL; entry++) {
        ElfW(Addr) address = entry->d_un.d_ptr;
        if (entry->d_tag == tag)
            return (const void *)(address +
                                  (address < library->dlpi_addr ? library->dlpi_addr : 0));
    }
    return NULL;
}

static size_t size_of(const ElfW(Dyn) * entry, int tag) {
    while (entry->d_tag != DT_NULL && entry->d_tag != tag)
        entry++;
    return entry->d_tag == tag ? entry->d_un.d_val : 0;
}

/* Every import is named by a relocation, whereas nothing says how long the symbol table is. */
static void search_relocations(const struct dl_phdr_info *library, const ElfW(Dyn) * dynamic,
                               int table_tag, int size_tag, const struct search *search) {
    const ElfW(Sym) *symbols = table_of(library, dynamic, DT_SYMTAB);
    const char *names = table_of(library, dynamic, DT_STRTAB);
    const ElfW(Rela) *relocations = table_of(library, dynamic, table_tag);
    size_t count =
        symbols && names && relocations ? size_of(dynamic, size_tag) / sizeof *relocations : 0;
    /* The relative ones come first and name nothing. A large library has millions. */
    for (size_t i = table_tag == DT_RELA ? size_of(dynamic, DT_RELACOUNT) : 0; i < count; i++) {
        const ElfW(Sym) *symbol = &symbols[ELF64_R_SYM(relocations[i].r_info)];
        if (symbol->st_shndx == SHN_UNDEF &&
            strncmp(names + symbol->st_name, search->prefix, strlen(search->prefix)) == 0)
            search->visit(names + symbol->st_name, library->dlpi_name, search->argument);
    }
}

static int search_library(struct dl_phdr_info *library, size_t size, void *argument) {
    (void)size;
    struct search *search = argument;
    if (search->progress->unloads != library->dlpi_subs) /* the rest have moved up */
        *search->progress = (struct os_progress){.unloads = library->dlpi_subs};
    if (search->position++ < search->progress->libraries)
        return 0;
    search->progress->libraries++;
    for (int i = 0; i < library->dlpi_phnum; i++) {
        if (library->dlpi_phdr[i].p_type != PT_DYNAMIC)
            continue;
        const ElfW(Dyn) *dynamic =
            (const void *)(library->dlpi_addr + library->dlpi_phdr[i].p_vaddr);
        search_relocations(library, dynamic, DT_RELA, DT_RELASZ, search);
        search_relocations(library, dynamic, DT_JMPREL, DT_PLTRELSZ, search);
    }
    return 0;
}

void os_visit_imports(struct os_progress *progress, const char *prefix, os_import_visitor *visit,
                      void *argument) {
    os_walk_libraries(search_library, &(struct search){prefix, visit, argument, progress});
}
