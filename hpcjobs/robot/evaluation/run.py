"""A rollout evaluation, from its settings to its result."""

import sys
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import asdict, dataclass, replace
from functools import partial
from itertools import islice
from pathlib import Path
from typing import Any

from ...training.progress import Progress, say
from .. import results
from ..data.dataset import TaskDemos, read_dataset
from ..devices import choose_device
from ..envs import maniskill
from ..envs.maniskill import check_sim_backend, sim_backend_name
from ..envs.pool import Engine, Film, Pace, start_engine
from ..envs.processes import worker_count
from ..envs.renderer import check_render_backend, open_renderer
from ..envs.scene import CHECK_EVERY
from ..envs.tasks import Task, state_digest
from ..policies.loading import Actor, import_factory, seed_generators
from ..policies.network import ClonedPolicy, SeenStarts, load_checkpoint
from ..policy import Policy
from ..program import InputError, fingerprint, make_folder, write_json
from ..results import Record
from ..settings import EvalSettings
from . import frames
from .groups import IN_DIST, Group, batches, plan_groups, sample
from .journal import Journal, PolicyCode
from .rollout import Outcome, Player, Rollout


@dataclass(frozen=True)
class _Source:
    """Where the policy comes from. It is loaded only once the workers are forked, and so only once."""

    name: str
    load: Callable[[str], Policy]
    seen: dict[str, SeenStarts]
    code_digest: str | None


def evaluate(settings: EvalSettings) -> None:
    checkpoint_digest = _checkpoint_digest(settings.checkpoint)
    sim_backend = sim_backend_name(settings.sim_backend)
    progress = Progress(settings.max_groups * settings.k, "episodes")
    batch_size = min(settings.max_groups, settings.group_batch_size) * settings.k
    code = PolicyCode() if settings.policy else None
    load = partial(import_factory, settings.policy) if settings.policy else None
    with start_engine(sim_backend, min(worker_count(settings.workers), batch_size), progress, load) as engine:
        crew, source = engine.crew, _find_source(settings)
        if code:
            code.scan()
        dataset = _read_tasks(settings)
        _prepare_out(settings.out)
        check_sim_backend(settings.sim_backend)
        renderer, device = check_render_backend(settings.render_backend), choose_device(settings.device)
        groups = plan_groups(dataset, settings.max_groups, source.seen, crew.is_whole)
        actor = _load_actor(source, device, settings, dataset[0].task.control_mode)
        player = Player(
            engine, actor, _render_backend(renderer, engine, actor, settings.video), settings.seed
        )
        tasks = [part.task for part in dataset]
        crew.plain.update(task.name for task in tasks if settings.plain)
        notes = {
            "render": maniskill.render_mode(player.render_backend),
            "cameras": actor.senses.cameras,
            "frames_checked": _check_frames(player, dataset, settings),
            "outside_state": _note_outside_state(engine, tasks),
        }
        for group in {group.task.name: group for group in groups}.values():
            player.rehearse(group)
        recipe = _recipe(settings, source, player)
        recipe |= {"checkpoint_digest": checkpoint_digest, "device": device, "sim_backend": sim_backend}
        _remark(settings, groups)
        decisive = [recipe, [_identity(group) for group in groups]]
        if code:
            code.scan()
            decisive.append([notes["render"], notes["cameras"]])
        journal = Journal(Path(f"{settings.out}.partial"), decisive, code)
        _play_rest(player, groups, journal, settings, progress)
    paths = {"checkpoint": str(settings.checkpoint.absolute()), "dataset": str(settings.dataset.absolute())}
    warnings = [f"the fast path differed on {task}, so the plain one played it." for task in journal.fallen]
    notes |= {"fast_path": [task.name for task in tasks if task.name not in crew.plain], "warnings": warnings}
    result = results.summarise(journal.records, {**paths, **recipe, **notes})
    write_json(settings.out, result)
    journal.remove()
    print(results.table(result), flush=True)
    say(f"result: {settings.out}")


def _checkpoint_digest(path: Path) -> str:
    try:
        return fingerprint(path)
    except OSError as error:
        raise InputError(f"{path}: {error.strerror}. Check --checkpoint, or train it first.") from error


def _find_source(settings: EvalSettings) -> _Source:
    path = settings.checkpoint
    if settings.policy is None:
        saved = load_checkpoint(path)
        return _Source(str(path), lambda device: ClonedPolicy(saved, path, device), saved.starts, None)
    factory = import_factory(settings.policy)
    file = sys.modules[settings.policy.partition(":")[0]].__file__
    digest = fingerprint(Path(file)) if file else None
    return _Source(settings.policy, lambda device: factory(str(path), device), {}, digest)


def _read_tasks(settings: EvalSettings) -> list[TaskDemos]:
    dataset = []
    for part in read_dataset(settings.dataset, settings.tasks):
        limit = settings.max_episode_steps or maniskill.episode_steps(part.task)
        if sum(demo.steps > limit for demo in part.demos) > len(part.demos) / 2:
            say(f"warning: most demonstrations of {part.task.name} outlast --max-episode-steps {limit}")
        dataset.append(replace(part, task=replace(part.task, max_episode_steps=limit)))
    return dataset


def _prepare_out(out: Path) -> None:
    if out.is_dir():
        raise InputError(f"{out} is a folder. Give --out a file, such as {out / 'online_rollout.json'}.")
    make_folder(out.parent)


def _load_actor(source: _Source, device: str, settings: EvalSettings, control_mode: str) -> Actor:
    seed_generators(settings.seed)
    actor = Actor(source.load(device), source.name)
    if actor.control_mode != control_mode:
        raise InputError(
            f"{actor.name} has the control mode {actor.control_mode}, but {settings.dataset} has "
            f"{control_mode}. Evaluate it with a dataset of its own control mode."
        )
    return actor


def _render_backend(asked: str, engine: Engine, actor: Actor, video: int) -> str:
    if not (actor.senses.cameras or video):
        say("render backend: none (nothing is drawn)")
        return "none"
    purpose = f"{actor.name} sees images and" if actor.senses.cameras else "--video"
    backend = engine.crew.workers[0].submit(open_renderer, asked, purpose)()
    say(f"render backend: {backend}{' (auto)' if asked == 'auto' else ''}")
    return backend


def _check_frames(player: Player, dataset: Sequence[TaskDemos], settings: EvalSettings) -> list[str]:
    """The tasks whose frames were compared with the dataset's, and matched."""
    crew, matched = player.engine.crew, []
    for part in dataset if settings.check_frames and player.actor.senses.cameras else ():
        # A folder may hold the same episodes with and without pictures.
        with_pictures = sorted(part.demos, key=lambda demo: "rgb" not in demo.obs_mode)
        demos = list(
            islice((demo for demo in with_pictures if crew.is_whole(part.task, demo)), frames.SAMPLES)
        )
        if frames.check_frames(crew, player.stage(part.task), demos, settings.out.parent):
            matched.append(part.task.name)
    return matched


def _note_outside_state(engine: Engine, tasks: Sequence[Task]) -> list[str]:
    """The tasks that a state does not restore whole."""
    found = {task.name: places for task in tasks if (places := engine.crew.outside_state(task))}
    for name, places in found.items():
        on_cpu = ", and it plays on physx_cpu" if engine.batched else ""
        say(
            f"{name} keeps part of a start outside its state ({', '.join(places[:3])}). The dataset's starts "
            f"are used only where their seed gives them again{on_cpu}."
        )
    return list(found)


def _recipe(settings: EvalSettings, source: _Source, player: Player) -> dict[str, Any]:
    """With the checkpoint, the groups, the device and the physics, all that decides the records."""
    return {
        "policy": settings.policy,
        "policy_digest": source.code_digest,
        "obs_mode": player.actor.senses.obs_mode,
        "control_mode": player.actor.control_mode,
        "seed": settings.seed,
        "max_groups": settings.max_groups,
        "k": settings.k,
        "video": settings.video,
        "stop_at_success": settings.stop_at_success,
        "plain": settings.plain,
        "mani_skill": maniskill.VERSION,
        "render_backend": player.render_backend,
    }


def _identity(group: Group) -> object:
    return [asdict(group.task), group.key, group.start.seed, group.start.digest]


def _remark(settings: EvalSettings, groups: Sequence[Group]) -> None:
    in_dist = [group for group in groups if group.split == IN_DIST]
    if unseen := sum(group.trained_on is False for group in in_dist):
        say(
            f"{settings.checkpoint} never trained on {unseen} of the {len(in_dist)} starts "
            f"from {settings.dataset}, so _in_dist leaves them out."
        )
    if settings.k > 1 and settings.policy is None:
        say(f"the built-in policy does not sample, so a group's {settings.k} rollouts are alike.")


def _play_rest(
    player: Player, groups: Sequence[Group], journal: Journal, settings: EvalSettings, progress: Progress
) -> None:
    if journal.records:
        progress.advance(len(journal.records))
        say(f"resuming at {progress}")
    crew, checked = player.engine.crew, sample(groups, CHECK_EVERY)
    crew.plain.update(journal.fallen)
    while len(journal.records) < progress.total:
        done = {record.group_key for record in journal.records}
        filmed = Counter((record.task, record.success_once) for record in journal.records if record.video)
        for batch in batches([group for group in groups if group.key not in done], settings.group_batch_size):
            task = batch[0].task
            rollouts = [
                Rollout(group, number, checked=number == 0 and group.key in checked)
                for group in batch
                for number in range(settings.k)
            ]
            wants_films = min(filmed[task.name, True], filmed[task.name, False]) < settings.video
            outcomes = player.play(rollouts, Pace(wants_films, settings.stop_at_success))
            if crew.falls_back(task):
                _void(task.name, journal, settings, progress)
                break
            journal.append(_record_and_film(player, outcomes, filmed, settings))
            progress.advance(len(rollouts))
            say(str(progress))


def _void(task: str, journal: Journal, settings: EvalSettings, progress: Progress) -> None:
    """The unchecked episodes may be wrong too, and which came before the check depends on the batch size."""
    say(f"playing all of {task} again, on the plain path")
    videos = [record.video for record in journal.records if record.task == task and record.video]
    journal.void(task)
    for video in videos:
        (settings.out.parent / video).unlink(missing_ok=True)
    progress.done = len(journal.records)


def _record_and_film(
    player: Player, outcomes: Sequence[Outcome], filmed: Counter[tuple[str, bool]], settings: EvalSettings
) -> list[Record]:
    task = outcomes[0].rollout.group.task
    records, films = [], []
    for outcome in outcomes:
        record = _record(outcome)
        if filmed[task.name, record.success_once] < settings.video:
            filmed[task.name, record.success_once] += 1
            name = _video_name(record)
            make_folder((settings.out.parent / name).parent)
            films.append(Film(record.start_seed, outcome.states, settings.out.parent.absolute() / name))
            record = replace(record, video=name)
        records.append(record)
    player.engine.crew.film(player.stage(task), films)
    return records


def _record(outcome: Outcome) -> Record:
    group, success = outcome.rollout.group, outcome.success
    return Record(
        task=group.task.name,
        split=group.split,
        group=group.index,
        rollout=outcome.rollout.number,
        start_seed=group.start.seed,
        trained_on=group.trained_on,
        steps=len(success),
        success_once=bool(success.any()),
        success_at_end=bool(success[-1]),
        first_success_step=int(success.argmax()) + 1 if success.any() else None,
        final_state=state_digest(outcome.final_state),
        video=None,
    )


def _video_name(record: Record) -> str:
    verdict = "success" if record.success_once else "failure"
    return f"videos/{record.task}_{verdict}_{record.split}_{record.group}_{record.rollout}.mp4"
