import json

import pytest

from hpcjobs.training import AdaptiveDifficulty, Bandit, Lesson, Phases, Preflight


@pytest.fixture
def recorded(tmp_path, monkeypatch):
    path = tmp_path / "checks.jsonl"
    monkeypatch.setenv("HPCJOBS_PREFLIGHT", str(path))
    return lambda: [json.loads(line) for line in path.read_text().splitlines()]


def test_in_a_real_run_it_is_false_and_hides_no_error():
    preflight = Preflight()
    preflight.step(1, 10)
    assert (bool(preflight), preflight.steps) == (False, 0)
    with pytest.raises(OSError, match="no GPU"), preflight.check("device"):
        raise OSError("no GPU")


def test_checks_and_steps_are_recorded_and_a_failure_does_not_stop_the_rest(recorded):
    preflight = Preflight()
    with preflight.check("device"):
        raise OSError("no\nGPU")
    with preflight.check("data") as check:
        check.detail = "12 episodes"
    preflight.step(1, 10)
    *checks, step = lines = recorded()
    assert [line.pop("version") for line in lines] == [1, 1, 1]
    assert checks == [
        {"check": "device", "passed": False, "detail": "OSError: no GPU"},
        {"check": "data", "passed": True, "detail": "12 episodes"},
    ]
    assert step.pop("time") > 1e9
    assert step == {"step": 1, "steps": 10, "unit": "step"}


def test_the_number_of_steps(recorded, monkeypatch):
    assert Preflight().steps == 3
    monkeypatch.setenv("HPCJOBS_PREFLIGHT_STEPS", "7")
    assert Preflight().steps == 7
    monkeypatch.setenv("HPCJOBS_PREFLIGHT_STEPS", "few")
    with pytest.raises(ValueError, match="HPCJOBS_PREFLIGHT_STEPS must be a whole number"):
        Preflight()


@pytest.mark.parametrize(
    "curriculum",
    [AdaptiveDifficulty(["a", "b"]), AdaptiveDifficulty(["a"], start=5), Bandit(["a", "b"]), Phases(["a"])],
)
def test_our_curricula_pass_and_are_left_as_they_were(recorded, curriculum):
    before = curriculum.state_dict()
    Preflight().check_curriculum(curriculum)
    assert [line["passed"] for line in recorded()] == [True] * 3
    assert curriculum.state_dict() == before


class ForgetsQ(Bandit):
    def load_state_dict(self, state):
        super().load_state_dict(state | {"q": {"a": 0, "b": 0}})


class DrawsOnlyLevel1(AdaptiveDifficulty):
    def sample(self):
        return Lesson("a")


class NeverLearns(AdaptiveDifficulty):
    def update(self, results):
        pass


@pytest.mark.parametrize(
    ("curriculum", "check"),
    [(ForgetsQ(["a", "b"]), "state"), (DrawsOnlyLevel1(["a"]), "draws"), (NeverLearns(["a"]), "promotion")],
)
def test_each_fault_of_a_curriculum_fails_its_own_check(recorded, curriculum, check):
    Preflight().check_curriculum(curriculum)
    assert [line["check"] for line in recorded() if not line["passed"]] == [f"curriculum {check}"]
