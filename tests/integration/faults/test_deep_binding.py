"""A plug-in that is loaded with RTLD_DEEPBIND allocates and frees where no preload sees it."""

from hosts import outcome, with_64_mib, with_and_without


@with_and_without
def test_either_side_frees_what_the_other_allocated(preload):
    assert outcome("free_crosswise", kind="deep", preload=preload) == 0


@with_64_mib
def test_a_block_freed_unseen_is_forgotten_when_its_address_returns(bound):
    assert outcome("free_unseen_many_times", kind="deep", **bound) == 64


@with_and_without
def test_the_plugins_block_is_not_taken_for_an_earlier_one_at_its_address(preload):
    assert outcome("free_a_smaller_block_at_a_known_address", kind="deep", preload=preload) == 0
