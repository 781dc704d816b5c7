#include "base/uuid.h"

#include "tests/unit/unit.h"

TEST(bytes_are_written_as_nvml_writes_them) {
    struct uuid uuid = uuid_of_bytes("\x5c\x2f\x01\xd4\x77\xaa\x4b\x1e\x9c\x03\0\0\0\0\x4e\xff");
    assert_string_equal(uuid.digits, "5c2f01d477aa4b1e9c03000000004eff");
}

TEST(visible_devices_are_numbered_in_the_order_given) {
    static const struct uuid CARDS[] = {{"aa01"}, {"aa02"}, {"bb03"}};
    static const struct {
        const char *visible;
        int ordinal_of_last_card;
    } CASES[] = {
        {NULL, 2},     {"2", 0},          {"1, 2", 1},      {"0,1", -1},
        {"", -1},      {"0,7,2", -1},     {"0,-1,2", -1},   {"2,7", 0},
        {"GPU-bb", 0}, {"GPU-aa02,2", 1}, {"GPU-aa,2", -1},
    };
    for (size_t i = 0; i < COUNT_OF(CASES); i++)
        assert_int_equal(uuid_visible_ordinal(CASES[i].visible, CARDS, COUNT_OF(CARDS), 2),
                         CASES[i].ordinal_of_last_card);
}

MAIN(cmocka_unit_test(bytes_are_written_as_nvml_writes_them),
     cmocka_unit_test(visible_devices_are_numbered_in_the_order_given))
