import random
import re
import subprocess

import pytest

from hpcjobs.config.text import Variable
from hpcjobs.plan.groups import Substitution
from hpcjobs.render.shell import fill_command

# Each prints the value, which stands at the @.
SAFE = [
    "printf %s @",
    'printf %s "@"',
    "printf %s '@'",
    "e=; printf %s $e@",
    'e=; printf %s "$e@"',
    'x=$(printf %s. @); printf %s "${x%.}"',
    'x="$(printf %s. "@")"; printf %s "${x%.}"',
    "# it's a comment @\nprintf %s @",
    "true <<'END'\nit's \"\nEND\nprintf %s @",
    "true $'\\'' \\' \"'\" `true '\"'` ${#HOME} $((1 << 2)) <<< a#b; printf %s @",
    "printf %s @>&1",
    "case x in x) printf %s @;; esac",
    "(printf %s @)",
    "true a\\ #b; printf %s @",
    "case x in x)# it's a comment\nprintf %s @;; esac",
    "[[ ab =~ ((a)b) || a =~ (a)#b ]]; printf %s @",
    'x="$((true); printf %s. @)"; printf %s "${x%.}"',
]
PIECES = [*" '\"\\$`{}()[]*?!#~&|;<>,=\n\r\t2aé", "$(echo x)", "$HOME", "\udcff", "--a="]


def fill(template, text, is_whole_number=False):
    return fill_command(
        [Substitution("v", (text,), is_whole_number) if p == "@" else p for p in re.split("(@)", template)]
    )


def bash(script, **env):
    data = script.encode(errors="surrogateescape")
    return subprocess.run(
        ["bash"], input=data, env={"HOME": "/h", **env}, capture_output=True, check=True
    ).stdout


@pytest.mark.parametrize("template", SAFE)
def test_any_value_arrives_as_typed(template):
    chance = random.Random(template)
    values = ["2", "", *("".join(chance.choices(PIECES, k=chance.randint(1, 6))) for _ in range(150))]
    script = "".join(fill(template, (value,)) + "\nprintf '\\0'\n" for value in values)
    assert bash(script).decode(errors="surrogateescape").split("\0")[:-1] == values


@pytest.mark.parametrize("template", SAFE)
def test_a_variable_expands_once_and_stays_one_word(template):
    assert bash(fill(template, ("'a ", Variable("V", ""), '"b')), V="$HOME  *") == b"'a $HOME  *\"b"


@pytest.mark.parametrize(
    "template",
    [
        *("echo `echo @`", 'echo "`echo "@"`"', "cat <<END\n@\nEND", "cat <<-'E'\n\t@\n\tE", "cat <<@"),
        *("echo ${x:-@}", 'echo "${x:-"@"}"', "echo $'@'", "echo \\@", "echo $@", "echo $((@))", "((@))"),
        'echo "$(case x in x) echo @;; esac)"',
        'echo "$((true); case x in x) echo @;; esac)"',
    ],
)
def test_a_place_that_cannot_be_quoted_is_refused(template):
    with pytest.raises(ValueError, match="cannot be quoted safely"):
        fill(template, ("x",))


def test_whole_numbers_may_stand_in_arithmetic():
    assert bash(fill('echo "$(( (@ + 1) * 2 ))" @', (Variable("V", ""),), True), V="4") == b"10 4\n"
