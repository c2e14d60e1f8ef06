"""Random days of work, checked against a small model of what each run was made with.

Each file holds a number. `fit` appends the one in model.py to its state in every attempt, and `score` reports
that state with the number in metric.py. So every score says which code made it.
"""

import json
import os
import random
from dataclasses import dataclass, field

import pytest

SEEDS = range(3)
FILES = {"fit": "model.py", "score": "metric.py"}
JOBS = """
    snapshot: %s
    jobs:
      fit: {command: "python3 fit.py {{ out }} {{ seed }}"}
      score: {command: "python3 score.py {{ fit.out }} {{ out }}", result: r.json, metric: value}
"""
FIT = """
    import os, sys, model
    with open(sys.argv[1] + "/state", "a") as state:
        state.write(str(model.N))
    if sys.argv[2] in open(os.environ["PROJECT_DIR"] + "/doomed").read():
        os.kill(os.getpid(), 9)
"""
SCORE = """
    import sys, metric
    state = open(sys.argv[1] + "/state").read()
    open(sys.argv[2] + "/r.json", "w").write('{"value": %s%d}' % (state, metric.N))
"""


@dataclass
class Run:
    """`versions` are the one that it last used, and those accepted. `read` is the state that was scored."""

    versions: set
    text: str
    is_done: bool = True
    read: str = ""


@dataclass
class Model:
    today: dict = field(default_factory=lambda: {"fit": 1, "score": 1})
    runs: dict = field(default_factory=dict)

    def is_changed(self, job, seed):
        return (job, seed) in self.runs and self.today[job] not in self.runs[job, seed].versions

    def has_score(self, seed):
        fit, score = self.runs.get(("fit", seed)), self.runs.get(("score", seed))
        return bool(score and fit.is_done and score.read == fit.text)

    def must_ask(self, seeds):
        return any(
            self.is_changed("fit", seed) or (self.has_score(seed) and self.is_changed("score", seed))
            for seed in seeds
        )

    def submit(self, seeds, doomed):
        for seed in seeds:
            fit, number = self.runs.get(("fit", seed)), self.today["fit"]
            if not fit or self.is_changed("fit", seed):
                fit = self.runs["fit", seed] = Run({number}, "", is_done=False)
            if not fit.is_done:
                fit.text += str(number)
                fit.is_done = seed not in doomed
            if fit.is_done and (not self.has_score(seed) or self.is_changed("score", seed)):
                self.runs["score", seed] = Run(
                    {self.today["score"]}, f"{fit.text}{self.today['score']}", read=fit.text
                )

    def accept(self, jobs):
        for (job, _), run in self.runs.items():
            if job in jobs:
                run.versions.add(self.today[job])

    def are_alike(self, one, other):
        return all(self.runs[job, one].versions & self.runs[job, other].versions for job in FILES)


def check(lab, model):
    done = lab("collect", "score", "--format", "json", "--strict", status=None)
    groups = json.loads(done.stdout)["groups"]
    found = {int(seed): value for group in groups for seed, value in group["seeds"].items()}
    assert found == {seed: int(model.runs["score", seed].text) for seed in SEEDS if model.has_score(seed)}
    for group in groups:
        seeds = list(map(int, group["seeds"]))
        assert all(model.are_alike(one, other) for one in seeds for other in seeds), (
            "unlike seeds share a row"
        )
        changed = {name for job, name in FILES.items() for seed in seeds if model.is_changed(job, seed)}
        assert {name.split()[0] for name in group["outdated"]} == changed
        assert not (changed and done.returncode == 0), "an old score passed --strict"
    if all(model.are_alike(one, other) for one in found for other in found):
        assert len(groups) == 1, "like seeds are in separate rows"
    return done


@pytest.mark.parametrize("seed", range(int(os.environ.get("HPCJOBS_TEST_DAYS", 3))))
def test_a_day_of_edits(lab, seed):
    rng, model, said = random.Random(seed), Model(), []
    lab.configure(JOBS % ("true" if seed % 2 else "false"))
    for name, text in {"fit.py": FIT, "score.py": SCORE, "model.py": "N = 1", "metric.py": "N = 1"}.items():
        lab.write(name, text)
    lab.write("plot.py", "")
    if seed % 4 > 1:
        lab.commit()

    def start(words, seeds):
        doomed, redo = {s for s in SEEDS if rng.random() < 0.25}, rng.random() < 0.5
        lab.write("doomed", str(doomed))
        is_refused = model.must_ask(seeds) and not redo
        if not is_refused:
            model.submit(seeds, doomed)
        status = 2 if is_refused else int(not all(map(model.has_score, seeds)))
        said.append(lab(*words, *(["--redo"] if redo else []), status=status))

    start(["submit", "score", "--seeds", "0"], [0])
    asked = {0}
    for step in range(24):
        action = rng.choice(
            ["edit", "edit", "comment", "unused", "submit", "submit", "submit", "retry", "accept"]
        )
        job = rng.choice(list(FILES))
        if action == "edit":
            model.today[job] = rng.randint(1, 3)
        if action in ("edit", "comment"):
            lab.write(FILES[job], f"N = {model.today[job]}  # {step}")
        elif action == "unused":
            lab.write("plot.py", f"step = {step}")
        elif action == "submit":
            seeds, before = rng.sample(SEEDS, rng.randint(1, 2)), len(model.runs)
            start(["submit", "score", "--seeds", ",".join(map(str, seeds))], seeds)
            asked.update(seeds if len(model.runs) > before else ())
        elif action == "retry":
            start(["retry"], [s for s in sorted(asked) if not model.has_score(s)])
        else:
            said.append(lab("accept", job))
            model.accept(["fit"] if job == "fit" else FILES)
        said += [check(lab, model), lab("status")]
    assert not [done.args for done in said if "plot.py" in done.stdout + done.stderr]
