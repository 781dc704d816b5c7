// A program that replaces four of the operators. The standard makes the other 16 call these.
#include "tests/integration/host/programs/operators.hh"

// It makes free refuse these blocks.
constexpr size_t PADDING = size_t(WIDE);
static int made, unmade;

void *operator new(size_t size, std::align_val_t) {
    made++;
    void *padded = fill(aligned_alloc(PADDING, PADDING + size), PADDING, 0);
    return static_cast<char *>(padded) + PADDING;
}

void operator delete(void *block, std::align_val_t) noexcept {
    unmade++;
    free(static_cast<char *>(block) - PADDING);
}

void *operator new(size_t size) {
    return operator new(size, WIDE);
}

void operator delete(void *block) noexcept {
    operator delete(block, WIDE);
}

SCENARIO(every_form_reaches_the_programs_own) {
    for (const Pair &form : FORMS) {
        for (size_t size : {8 * KIB, MIB}) {
            made = unmade = 0;
            form.unmake(fill(form.make(size), size, 0), size);
            CHECK(made == 1 && unmade == 1);
        }
    }
}
