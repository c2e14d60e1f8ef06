import pytest

from hpcjobs import InputError
from hpcjobs.plan.groups import with_upstream
from hpcjobs.request import open_project, submit_request


@pytest.fixture
def group(tmp_path):
    def resolve(job, text="", **params):
        (tmp_path / "hpcjobs.yaml").write_text(text)
        return submit_request(open_project(tmp_path), job, None, params).targets[0][0]

    return resolve


def jobs(group):
    return [stage.job.name for stage in with_upstream(group)]


def test_the_identities_of_the_built_in_jobs_never_change(group):
    assert [stage.name[-12:] for stage in with_upstream(group("eval-rollout"))] == [
        "9a092ed08443",
        "407edf46f586",
        "9c88dff15788",
    ]


def test_identity_follows_parameters_upstream_command_and_version(group):
    plain = group("eval-rollout").name
    changed = [
        group("eval-rollout", k="2"),
        group("eval-rollout", h="4"),
        group("eval-rollout", episodes="9"),
        group("eval-rollout", video="1"),
        group("eval-rollout", "jobs: {train: {version: 2}}"),
    ]
    assert len({plain, *(g.name for g in changed)}) == 6
    assert group("a", "jobs: {a: {command: x}}").name != group("a", "jobs: {a: {command: y}}").name


def test_identity_ignores_spelling_resources_site_and_workers(group):
    text = "site: fir\nroot: /x\njobs: {train: {resources: {gpu: h100, mem: 9G}}}"
    same = group("eval-rollout", text, workers="3", video="0", **{"train.lr": "2e-3", "train.h": "16.0"})
    assert same.name == group("eval-rollout").name


def test_a_default_set_in_the_file_is_the_same_run_as_an_override(group):
    text = "jobs: {eval-rollout: {params: {video: 2}}}"
    assert group("eval-rollout", text).name == group("eval-rollout", video="2").name
    assert group("eval-rollout", text, video="0").name == group("eval-rollout").name


def test_an_existing_checkpoint_and_dataset_need_no_training(group):
    assert jobs(group("eval-rollout")) == ["demos", "train", "eval-rollout"]
    assert jobs(group("eval-rollout", checkpoint="c_{{ seed }}.pt")) == ["demos", "eval-rollout"]
    assert jobs(group("eval-rollout", checkpoint="c_{{ seed }}.pt", dataset="d")) == ["eval-rollout"]
    assert jobs(group("eval-rollout", **{"train.dataset": "d"})) == ["train", "eval-rollout"]


@pytest.mark.parametrize(
    ("params", "message"),
    [
        ({"max_group": "1"}, 'Did you mean "max_groups"'),
        ({"trian.h": "1"}, 'Did you mean "train"'),
        ({"h": "1.5"}, "not a whole number"),
        ({"h": "1", "train.h": "2"}, "given twice"),
        ({"checkpoint": "c", "h": "1"}, "would have no effect"),
        ({"checkpoint": "c_{{ sed }}"}, 'Did you mean "seed"'),
        ({"seeds": "0-2"}, "--seeds"),
    ],
)
def test_bad_overrides(group, params, message):
    with pytest.raises(InputError, match=message):
        group("eval-rollout", **params)


def test_a_bare_key_finds_its_job_beside_a_qualified_one(group):
    both = group("eval-rollout", **{"demos.tasks": "A", "episodes": "3", "batch-size": "8"})
    assert both.overrides == {"demos.tasks": "A", "demos.episodes": "3", "train.batch_size": "8"}


def test_a_parameter_borrowed_from_a_job_that_is_not_needed_is_part_of_identity(group):
    text = "jobs: {a: {command: x, params: {lr: 1}}, b: {command: 'y {{ a.lr }}'}}"
    assert group("b", text, lr="2").params == {"a.lr": 2}
    assert group("b", text, lr="2").name != group("b", text).name


def test_a_new_parameter_keeps_earlier_runs_only_at_its_stated_value(group):
    text = "jobs: {a: {command: 'x {{ flags }}', params: {%s}}}"
    new = "n: {default: %d, identity: {unless: 0}}"
    assert (
        group("a", text % "").name == group("a", text % (new % 0)).name != group("a", text % (new % 1)).name
    )
