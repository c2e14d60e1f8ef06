"""Make data/ again with the release's own code. It takes about two minutes.

    python tests/release/make_fixtures.py CHECKOUT

CHECKOUT is any clone that has the release's commit. It needs a venv with the robot extra, lavapipe, and
util-linux's `unshare` with user namespaces.

One line of the release is changed: its networks are 32 wide and not 256, which makes a checkpoint 20 KB and
not 600. A checkpoint states its width, so the format is the same.

Records hold paths, a host and a user. So all runs in /tmp/lab, under a made-up host name and user name.
"""

import inspect
import json
import os
import re
import shutil
import signal
import socket
import subprocess
import sys
import tarfile
import time
from pathlib import Path

import yaml
from stored import DATA, HOME, HOST, MTIME_NS, USER, schema_keys

COMMIT = "d7a3dd3"
RELEASE = HOME / "release"
RENDER_LIBS = os.environ.get("HPCJOBS_TEST_RENDER_LIBS", "/opt/hpcjobs/render-libs")
HPCJOBS = [sys.executable, "-m", "hpcjobs"]

PLAIN_FILES = {
    "hpcjobs.yaml": """\
site: local
jobs:
  fit:
    command: bash step.sh fit {{ seed }} && echo {{ lr }} > {{ out }}/best.pt
    params: {lr: 0.5}
    outputs: [best.pt]
  score:
    command: |
      bash step.sh score {{ seed }}
      echo "{\\"success\\": $(cat {{ fit.out }}/best.pt){{ seed }}}" > {{ out }}/result.json
    result: result.json
    metric: success
  gated:
    gate: {job: score, at_least: 0.505}
    command: bash step.sh gated {{ seed }}
  gather:
    seeded: false
    command: bash step.sh gather 0 && ls {{ fit.outs }} > {{ out }}/seen
  reads:
    command: bash step.sh reads {{ seed }}
    inputs: ["data/{{ seed }}.txt"]
  redone: {command: "bash step.sh redone {{ seed }} && echo $HPCJOBS_ATTEMPT > {{ out }}/best.pt"}
  on-redone: {command: "bash step.sh on-redone {{ seed }} && cat {{ redone.out }}/best.pt"}
  elsewhere:
    command: |
      bash step.sh elsewhere {{ seed }}
      echo weights > mine/{{ seed }}.pt
      echo '{"success": 0.125}' > mine/{{ seed }}.json
    outputs: ["./mine/{{ seed }}.pt"]
    result: ./mine/{{ seed }}.json
  cleaned:
    command: |
      bash step.sh cleaned {{ seed }}
      echo weights > {{ out }}/best.pt
      echo '{"success": 0.75}' > {{ out }}/result.json
    outputs: [best.pt]
    result: result.json
  snapshot: {command: "bash step.sh snapshot {{ seed }}", snapshot: true}
  restarted: {command: "bash step.sh restarted {{ seed }}; (( HPCJOBS_ATTEMPT > 1 )) || exit 75"}
  stopped: {command: "bash step.sh stopped {{ seed }}"}
  killed: {command: "bash step.sh killed {{ seed }}"}
  interrupted:
    wait_for: ticket
    command: |
      bash step.sh interrupted {{ seed }}
      (( HPCJOBS_ATTEMPT > 1 )) || { mv ticket ticket.away; exit 75; }
  learn:
    command: "{{ python }} trainer.py {{ out }} {{ seed }}"
    result: result.json
    metric: skill
""",
    "step.sh": """\
echo x >> "starts/$1_$2"
echo "$HPCJOBS_ATTEMPT" >> "$HPCJOBS_OUT/attempts"
while [[ -e flags/hold_$1_$2 ]]; do sleep 0.1; done
if [[ -e flags/fail_$1_$2 ]]; then
  echo "ModuleNotFoundError: No module named 'gymnasium'" >&2
  exit 1
fi
""",
    "own.sbatch": """\
#!/bin/bash
#SBATCH --time=0:10:00
#SBATCH --mem=200M
bash step.sh own_sbatch "$SLURM_ARRAY_TASK_ID"
""",
    "data/0.txt": "first\n",
    "data/1.txt": "first\n",
    "ticket": "valid\n",
}
# The tests ask the same of today's hpcjobs.
QUESTIONS = (
    "status --json",
    "collect score --format json",
    "collect elsewhere --format json",
    "collect cleaned --format json",
    "collect learn --format json",
    "compare score --against lr=0.25 --format json",
    "compare score lr=0.5 --baseline 0.1 --format json",
)

ROBOT_FILES = {
    "hpcjobs.yaml": """\
site: local
jobs:
  demos: {params: {tasks: [PushCube-v1], episodes: 10, workers: 1}}
  train: {params: {h: 4, steps: 2000, batch_size: 64, lr: 0.005, device: cpu}}
  eval-rollout: {params: {max_groups: 2, workers: 1, device: cpu}}
  rl: {params: {updates: 2, groups: 2, k: 2, epochs: 1, max_groups: 2, workers: 1, device: cpu}}
""",
    "vision.py": """\
import numpy as np


class Policy:
    obs_mode = "rgb"
    cameras = {"base_camera": (32, 32)}
    control_mode = "pd_ee_delta_pos"

    def __init__(self, checkpoint, device):
        pass

    def reset(self, observations):
        pass

    def act(self, observations):
        return np.array([np.full((25, 4), seen.images["base_camera"].mean() / 2550) for seen in observations])
""",
}
ROBOT_REQUESTS = {
    "demos": ["demos"],
    "train": ["train"],
    "state": ["eval-rollout"],
    "video": ["eval-rollout", "video=1"],
    "vision": ["eval-rollout", "policy=vision:Policy"],
    "rl": ["rl"],
}

# Beside each job of users_jobs.yaml on its defaults. `rl` is left out: its `version` has been raised since.
NAMED_REQUESTS = (
    "demos",
    "demos tasks=PushCube,PickCube episodes=10 workers=2",
    "train",
    "train h=4 steps=100 batch_size=32 lr=1e-3 tasks=PushCube device=cpu",
    "train dataset=/scratch/$USER/demos",
    "eval-rollout",
    "eval-rollout max_groups=700 train.h=4 demos.episodes=20",
    "eval-rollout k=2 video=1 stop_at_success=true max_episode_steps=200 tasks=PushCube",
    "eval-rollout plain=true workers=3 group_batch_size=4 device=cpu "
    "sim_backend=physx_cpu render_backend=cpu",
    "eval-rollout policy=pusher:Pusher checkpoint=runs/seed_{{seed}}/best.pt dataset=~/demos",
    "fit lr=1e-2 steps=1e4 fast=true optimiser=sgd tasks=C limit=3 warm_up=5 workers=1",
    "fit code=no data=data/$SPLIT",
    "score lr=0.5",
    "score checkpoint=mine.pt",
    "ensemble --seeds 0-2",
    "knobs algorithm=ppo staleness=0",
)


def main():
    if sys.argv[1] == "--inside":
        make_all(private=sys.argv[2:])
        return
    checkout = Path(sys.argv[1]).resolve()
    HOME.mkdir()
    try:
        install_release(checkout)
        env = {
            "PATH": "/usr/bin:/bin",
            "HOME": str(HOME),
            "LOGNAME": USER,
            "LANG": "C.UTF-8",
            "PYTHONPATH": str(RELEASE),
            "PYTHONDONTWRITEBYTECODE": "1",
            "VK_ICD_FILENAMES": f"{RENDER_LIBS}/share/vulkan/icd.d/lvp_icd.x86_64.json",
        }
        private = [sys.prefix, str(checkout), str(DATA.resolve().parent), f'"{socket.gethostname()}"']
        inside = [HOME / "venv/bin/python", __file__, "--inside", *private]
        subprocess.run(["unshare", "--map-root-user", "--uts", *inside], env=env, check=True)
    finally:
        shutil.rmtree(HOME)


def install_release(checkout):
    RELEASE.mkdir()
    files = subprocess.run(["git", "archive", COMMIT], cwd=checkout, stdout=subprocess.PIPE, check=True)
    subprocess.run(["tar", "-x"], cwd=RELEASE, input=files.stdout, check=True)
    network = RELEASE / "hpcjobs/robot/network.py"
    network.write_text(network.read_text().replace("width: int = 256", "width: int = 32"))
    (HOME / "venv").symlink_to(sys.prefix)


def make_all(private):
    """`private` is text of this machine's, which no fixture may hold."""
    import hpcjobs

    assert Path(hpcjobs.__file__).is_relative_to(RELEASE), hpcjobs.__file__
    socket.sethostname(HOST)
    save("group_names", group_names())
    save("curricula", curricula())
    (DATA / "pusher.txt").write_text(first_program("robot"))
    make_plain_project(private)
    save("surface", surface())
    make_robot_project(private)


def save(name, value):
    text = json.dumps(value, indent=1, ensure_ascii=False)
    # A list of plain values takes one line.
    text = re.sub(r'\[\n((?:\s*(?:"[^\n]*"|[\w.+-]+),?\n)+)\s*\]', lambda m: f"[{one_line(m[1])}]", text)
    (DATA / f"{name}.json").write_text(text + "\n")


def one_line(text):
    return " ".join(line.strip() for line in text.splitlines())


def enter(name, files):
    (HOME / name).mkdir()
    os.chdir(HOME / name)
    for path, text in files.items():
        Path(path).parent.mkdir(exist_ok=True)
        Path(path).write_text(text)


def run(command, status=0):
    done = subprocess.run([*HPCJOBS, *command.split()], capture_output=True, text=True)
    assert done.returncode == status, f"{command}\n{done.stdout}\n{done.stderr}"
    return done.stdout


def manual(page="*"):
    return "\n".join(path.read_text() for path in sorted(RELEASE.glob(f"docs/{page}.md")))


def first_program(page):
    return re.search(r"```python\n(.*?)```", manual(page), re.DOTALL)[1]


def pack(private):
    """Store the working folder."""
    with tarfile.open(DATA / f"{Path.cwd().name}.tar.xz", "w:xz", format=tarfile.PAX_FORMAT) as archive:
        for path in sorted(Path().rglob("*")):
            member = archive.gettarinfo(path)
            member.uname = member.gname = USER
            member.pax_headers = {MTIME_NS: str(path.lstat().st_mtime_ns)}
            if member.isfile():
                assert not any(text.encode() in path.read_bytes() for text in private), path
                with path.open("rb") as content:
                    archive.addfile(member, content)
            else:
                archive.addfile(member)


def make_plain_project(private):
    enter("plain", {**PLAIN_FILES, "trainer.py": first_program("training")})
    for name in ("starts", "flags"):
        Path(name).mkdir()
    for name in ("fail_fit_2", "hold_stopped_0", "hold_killed_0"):
        Path("flags", name).touch()

    run("submit score --seeds 0-2", status=1)
    run("submit score --seeds 0-1 lr=0.25")
    for job in ("gated", "gather", "reads"):
        run(f"submit {job} --seeds 0-1")
    Path("data/1.txt").write_text("second\n")
    for job in ("on-redone", "redone --force", "elsewhere", "cleaned", "snapshot", "restarted", "learn"):
        run(f"submit {job}")
    run("submit own.sbatch")
    run("clean cleaned --yes")
    for job in ("fit", "score"):
        run(f"render {job} --seeds 0-1 lr=0.75 -o {job}.sbatch")

    two_seeds = ["--seeds", "0-1", "--max-running", "1"]
    stop_when("starts/stopped_0", [*HPCJOBS, "submit", "stopped", *two_seeds], signal.SIGTERM)
    # All processes of this namespace die with the first, as when a machine loses power.
    doomed = ["unshare", "--pid", "--mount-proc", "--kill-child", *HPCJOBS, "submit"]
    stop_when("starts/killed_0", [*doomed, "killed", *two_seeds], signal.SIGKILL)
    # It has taken its own ticket away, so the supervisor waits between two attempts.
    stop_when(
        "outputs/hpc/records/interrupted/*/*/attempt_1/end.json", [*doomed, "interrupted"], signal.SIGKILL
    )
    Path("ticket.away").rename("ticket")

    for flag in Path("flags").iterdir():
        flag.unlink()
    # Before any question is asked, since `status` records that the killed runs are lost.
    pack(private)
    answers = json.dumps({question: json.loads(run(question)) for question in QUESTIONS})
    save("answers", json.loads(answers.replace(str(Path.cwd()), "PROJECT")))


def stop_when(pattern, command, number):
    with subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL) as process:
        while not any(Path().glob(pattern)):
            assert process.poll() is None, command
            time.sleep(0.1)
        time.sleep(1)
        process.send_signal(number)
    time.sleep(1)


def make_robot_project(private):
    enter("robot", ROBOT_FILES)
    runs, known = {}, set()
    for name, request in ROBOT_REQUESTS.items():
        run(" ".join(["submit", *request]))
        (folder,) = set(run("path").split()) - known
        known.add(folder)
        runs[name] = {"request": request, "folder": os.path.relpath(folder)}
    # Only our copy of the release makes narrow networks, so the jobs ran no other hpcjobs.
    assert Path(runs["train"]["folder"], "best.pt").stat().st_size < 50_000
    pack(private)
    save("robot_runs", runs)


def group_names():
    text = (DATA.parent / "users_jobs.yaml").read_text()
    enter("names", {"hpcjobs.yaml": text})
    requests = [*yaml.safe_load(text)["jobs"], *NAMED_REQUESTS]
    return {request: re.search(r'"group": "(.*?)"', run(f"render {request}"))[1] for request in requests}


def curricula():
    """Each curriculum's saved state after some training, and what it draws next."""
    from hpcjobs import training

    stored = {}
    for name in ("AdaptiveDifficulty", "Bandit", "Phases"):
        curriculum = getattr(training, name)(["push", "stack"], seed=1)
        for _ in range(100):
            lesson = curriculum.sample()
            wins = [True] * 7 + [lesson.task == "push"]
            curriculum.update([training.GroupResult(lesson, wins, wins, [w - sum(wins) / 8 for w in wins])])
        stored[name] = {"state": curriculum.state_dict(), "metrics": curriculum.metrics()}
        stored[name]["next"] = [f"{s.task} {s.level}" for s in (curriculum.sample() for _ in range(12))]
    return stored


def surface():
    from hpcjobs.cli import main as command_line
    from hpcjobs.importer.lint import RULES

    enter("surface", {"hpcjobs.yaml": "site: local\n", "bad.sbatch": "echo no shebang\n"})
    read, given = manual("scripts").split("## Variables that a script reads")[1].split("## Variables that")
    (blocks,) = re.findall(r"The blocks are (.*)", manual("scripts"))
    return {
        "commands": dict(commands(command_line, [])),
        "programs": {name: program_flags(name) for name in ("demos", "train", "eval_rollout", "rl")},
        "job_parameters": job_parameters(),
        "config_keys": {
            kind: sorted(set(schema_keys(json.loads(run(f"schema {kind}")))))
            for kind in ("config", "sweep", "site")
        },
        "sites": list(yaml.safe_load((RELEASE / "hpcjobs/config/sites.yaml").read_text())),
        "sweeps": [path.stem for path in RELEASE.glob("sweeps/*.yaml")],
        "lint_rules": [rule.name for rule in RULES],
        "lint_keys": list(json.loads(run("lint --json bad.sbatch", status=1))["findings"][0]),
        "template_blocks": re.findall(r"`(\w+)`", blocks),
        "variables_read": sorted({*re.findall(r"`(HPCJOBS_\w+|PROJECT_DIR)`", read)}),
        "variables_given": re.findall(r"`(HPCJOBS_\w+)`", given),
        "python": dict(python_names()),
    }


def commands(command, words):
    """Each command's options, and the choices that its --help lists."""
    options = [param for param in command.params if param.param_type_name == "option" and not param.hidden]
    names = [name for option in options for name in option.opts + option.secondary_opts]
    choices = [choice for param in command.params for choice in getattr(param.type, "choices", ())]
    yield " ".join(words), names + choices
    for name, below in getattr(command, "commands", {}).items():
        yield from commands(below, [*words, name])


def program_flags(name):
    text = subprocess.check_output([sys.executable, "-m", f"hpcjobs.robot.{name}", "--help"], text=True)
    return re.findall(r"(?m)^  (--[\w-]+)", text)


def job_parameters():
    """For each built-in job, requests that between them set every parameter, and make every choice."""
    requests = {}
    for job, definition in yaml.safe_load((RELEASE / "hpcjobs/config/jobs.yaml").read_text()).items():
        by_condition, choices = {}, []
        for name, param in definition["params"].items():
            param = param if isinstance(param, dict) else {"default": param}
            condition = param.get("when", "").replace(" == ", "=").replace("'", "").split()
            by_condition.setdefault(tuple(condition), []).append(f"{name}={example(name, param)}")
            choices += [[*condition, f"{name}={choice}"] for choice in param.get("choices", ())[1:]]
        together = [[*condition, *settings] for condition, settings in by_condition.items()]
        requests[job] = [" ".join(words) for words in together + choices]
    return requests


def example(name, param):
    default = param["default"]
    if name == "tasks":
        return "PushCube-v1"
    if param.get("type") == "path":
        return name
    if default is None:
        return 0.1 if param.get("type") == "float" else "some:name"
    if isinstance(default, list):
        return ",".join(map(str, default))
    return "true" if default is False else default


def python_names():
    """Each public name, and each member that the manual mentions, with its parameters if it takes any."""
    import hpcjobs.robot.policy
    import hpcjobs.training

    mentioned = set(re.findall(r"[`.](\w+)", manual()))
    for module in (hpcjobs, hpcjobs.training, hpcjobs.robot.policy):
        for name in module.__all__:
            kind = getattr(module, name)
            takes_arguments = inspect.isfunction(kind.__init__) and name != "Policy"
            yield f"{module.__name__}:{name}", parameters(kind) if takes_arguments else []
            for member, function in inspect.getmembers(kind, inspect.isfunction):
                if member in mentioned and not member.startswith("_"):
                    yield f"{module.__name__}:{name}.{member}", parameters(function)


def parameters(function):
    """As in a definition: those after "*" go by name only, and "=" marks one that has a default."""
    words = []
    for param in inspect.signature(function).parameters.values():
        if param.kind == param.KEYWORD_ONLY and "*" not in words:
            words.append("*")
        words.append(param.name + ("" if param.default is param.empty else "="))
    return words


if __name__ == "__main__":
    main()
