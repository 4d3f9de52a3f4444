import pytest

from .referee import Referee


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("seed", [*range(100, 150), 17, 23, 307, 668, 1274, 3506, 3574, 3840, 4446, 4620])
def test_no_route_is_wrong(seed):
    findings = Referee(seed).run()
    assert findings and [finding for finding in findings if finding.outcome in ("wrong", "crash")] == []


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize(
    ("change", "fault"), [({"value": 1e3}, "its point gives"), ({"status": "infeasible"}, "is known")]
)
def test_the_referee_sees_a_false_answer(change, fault):
    referee = Referee(100)
    referee.run()
    for name, value in change.items():
        setattr(referee.answers["auto"], name, value)
    assert any(fault in finding.detail for finding in referee.judge())
