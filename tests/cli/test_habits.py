import click
import pytest
from lab import HPCJOBS

from hpcjobs.cli import main


def commands(group, path=()):
    for name, command in group.commands.items():
        yield (*path, name)
        yield from commands(command, (*path, name)) if isinstance(command, click.Group) else ()


@pytest.mark.parametrize("words", [(), *commands(main)], ids=" ".join)
def test_every_help_has_an_example_of_its_own(words):
    from click.testing import CliRunner

    example = CliRunner().invoke(main, [*words, "--help"]).output.partition("Example:")[2]
    assert " ".join(["hpcjobs", *words]) in example


@pytest.mark.parametrize(
    ("line", "offers"),
    [
        ("submit sc", ["score"]),
        ("submit score ", ["mode=", "fit.lr="]),
        ("submit score mode=", ["mode=fast", "mode=slow"]),
        ("status score mode=fast ", ["fit.lr="]),
        ("doctor ev", ["eval-rollout"]),
        ("submit -c broken.yaml ", []),
    ],
)
def test_the_tab_key_offers_jobs_and_parameters(lab, line, offers):
    lab.pipeline("    params: {mode: {default: fast, choices: [fast, slow]}}")
    env = {"_HPCJOBS_COMPLETE": "bash_complete", "COMP_WORDS": f"hpcjobs {line}"}
    program = [HPCJOBS[0], "-c", "from hpcjobs.cli import main; main(prog_name='hpcjobs')"]
    done = lab.run(program, env=env | {"COMP_CWORD": str(line.count(" ") + 1)})
    assert [row.partition(",")[2] for row in done.stdout.split()] == offers


def test_a_closed_pipe_is_no_error(lab):
    lab.configure("")
    done = lab.run(["bash", "-o", "pipefail", "-c", '"$@" | true', "bash", *HPCJOBS, "render", "train"])
    assert done.stderr == ""
