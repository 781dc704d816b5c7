// What new and delete must do.
#include "tests/integration/host/programs/operators.hh"

constexpr size_t IMPOSSIBLE = size_t(1) << 60;
static size_t handler_calls;

static void expect_failure(const Pair &form) {
    try {
        CHECK(!form.make(IMPOSSIBLE) && !form.throws);
    } catch (const std::bad_alloc &) {
        CHECK(form.throws);
    }
}

SCENARIO(every_form_gives_a_usable_block) {
    for (const Pair &form : FORMS) {
        for (size_t size : {size_t(0), size_t(100), LARGE - 1, LARGE, 2 * MIB + 1}) {
            void *block = form.make(size);
            CHECK(is_aligned(block, size ? form.alignment : 1));
            CHECK(holds(fill(block, size, 0), size, 0));
            form.unmake(block, size);
        }
        form.unmake(nullptr, 0);
    }
}

SCENARIO(every_form_is_cached) {
    for (const Pair &form : FORMS) {
        void *block = fill(form.make(MIB), MIB, 0);
        form.unmake(block, MIB);
        CHECK(was_cached(uintptr_t(block)));
    }
}

SCENARIO(failure_throws_or_gives_null) {
    for (const Pair &form : FORMS)
        expect_failure(form);
}

SCENARIO(the_handler_runs_until_it_gives_up) {
    for (const Pair &form : FORMS) {
        handler_calls = 0;
        std::set_new_handler([] {
            if (++handler_calls == 3)
                std::set_new_handler(nullptr);
        });
        expect_failure(form);
        CHECK(handler_calls == 3);
    }
}

SCENARIO(the_handler_may_throw) {
    std::set_new_handler([] {
        handler_calls++;
        throw std::bad_alloc();
    });
    for (const Pair &form : FORMS)
        expect_failure(form);
    CHECK(handler_calls == COUNT(FORMS));
}
