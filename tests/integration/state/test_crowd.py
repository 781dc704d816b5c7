"""`make bench-status` has the times."""

from crowds import Crowd
from simulator import eventually


def test_of_200_that_start_together_exactly_the_survivors_are_listed(stage):
    crowd = Crowd(stage, 200)
    assert set(crowd.victims.values()) == {"idler", "worker", "spiller", "writer"}
    assert eventually(crowd.is_all_listed)
    assert any(name.endswith(".new") for name in stage.files())
    crowd.kill_victims()
    assert stage.pids() == set(crowd.survivors)
    assert eventually(crowd.is_status_right)
    assert eventually(lambda: len(stage.files()) == 2 * len(crowd.survivors))
