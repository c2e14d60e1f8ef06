import random
import subprocess

from hpcjobs.remote.package import package_digest
from hpcjobs.remote.send import plan_transfer
from hpcjobs.remote.ssh import Request


def test_no_plan_touches_a_version_that_was_never_sent_or_leaves_an_edit_unsent_in_silence():
    chance = random.Random(0)
    for _ in range(2000):
        here, there, base = (
            {n: chance.choice("123") for n in "abc" if chance.random() < 0.7} for _ in range(3)
        )
        plan = plan_transfer(here, there, {n: [v] for n, v in base.items()})
        assert all(there.get(name) in (None, base.get(name)) for name in (*plan.written, *plan.deleted))
        differing = {name for name in here if here[name] != there.get(name)}
        assert sorted([*plan.written, *plan.kept, *plan.conflicts]) == sorted(differing)
        assert all(here[name] == base[name] for name in plan.kept)


def test_a_request_passes_any_shell_as_one_word():
    chance = random.Random(0)
    words = ["".join(chance.choices("a !'\"\\$`\n*~é\udcff;{},", k=8)) for _ in range(200)]
    request = Request(package_digest(), "run", "fir", "~/a b", "hpcjobs.yaml", words)
    echoed = subprocess.check_output(["bash", "-c", f"cd /; echo {request.encoded()}"], text=True)
    assert Request.decode(echoed.strip()) == request
    assert Request.decode(request._replace(package="another").encoded()) is None
