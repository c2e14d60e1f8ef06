"""Runs an evaluation: load the policy, plan the groups, roll them out in batches, and write the result."""

import sys
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import asdict, dataclass, replace
from functools import partial
from itertools import islice
from pathlib import Path
from typing import Any

from ...training.progress import Progress, say, warn
from ..data.dataset import TaskDemos, read_dataset
from ..devices import choose_device
from ..envs import maniskill
from ..envs.maniskill import check_sim_backend, sim_backend_name
from ..envs.pool import Simulator, StepOptions, VideoRequest, start_simulator
from ..envs.processes import worker_count
from ..envs.renderer import check_render_backend, open_renderer
from ..envs.scene import CHECK_EVERY
from ..envs.tasks import Task, state_digest
from ..policies.loading import CheckedPolicy, import_factory, seed_generators
from ..policies.network import ClonedPolicy, SeenStarts, load_checkpoint
from ..policy import Policy
from ..program import InputError, fingerprint, make_folder, write_json
from ..settings import EvalSettings
from . import frames, results
from .groups import IN_DIST, EvalGroup, batches, groups_to_check, plan_groups
from .journal import Journal, PolicyCode
from .results import EpisodeRecord
from .rollout import Rollout, RolloutResult, RolloutRunner


@dataclass(frozen=True)
class _PolicySource:
    """Where the policy comes from. It is loaded once, after the workers are forked."""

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
    workers = min(worker_count(settings.workers), batch_size)
    with start_simulator(sim_backend, workers, progress, load) as simulator:
        pool, source = simulator.pool, _find_source(settings)
        if code:
            code.scan()
        dataset = _read_tasks(settings)
        _prepare_out(settings.out)
        check_sim_backend(settings.sim_backend)
        renderer = check_render_backend(settings.render_backend)
        device = choose_device(settings.device)
        groups = plan_groups(dataset, settings.max_groups, source.seen, pool.can_reproduce)
        policy = _load_policy(source, device, settings, dataset[0].task.control_mode)
        runner = RolloutRunner(
            simulator, policy, _render_backend(renderer, simulator, policy, settings.video), settings.seed
        )
        tasks = [part.task for part in dataset]
        if settings.plain:
            pool.plain.update(task.name for task in tasks)
        meta = {
            "render": maniskill.render_mode(runner.render_backend),
            "cameras": policy.obs_spec.cameras,
            "frames_checked": _check_frames(runner, dataset, settings),
            "outside_state": _note_outside_state(simulator, tasks),
        }
        last_of_each_task = {group.task.name: group for group in groups}
        for group in last_of_each_task.values():
            runner.dry_run(group)
        recipe = _recipe(settings, source, runner)
        recipe |= {"checkpoint_digest": checkpoint_digest, "device": device, "sim_backend": sim_backend}
        _warn_about_groups(settings, groups)
        # A journal is resumed only if all of this is unchanged. It is hashed, so its form must not change.
        resume_key = [recipe, [_identity(group) for group in groups]]
        if code:
            code.scan()
            resume_key.append([meta["render"], meta["cameras"]])
        journal = Journal(Path(f"{settings.out}.partial"), resume_key, code)
        _run_remaining(runner, groups, journal, settings, progress)
    paths = {"checkpoint": str(settings.checkpoint.absolute()), "dataset": str(settings.dataset.absolute())}
    warnings = [
        f"the fast path differed on {task}, so the plain one played it." for task in journal.plain_tasks
    ]
    meta |= {"fast_path": [task.name for task in tasks if task.name not in pool.plain], "warnings": warnings}
    result = results.summarise(journal.records, {**paths, **recipe, **meta})
    write_json(settings.out, result)
    journal.remove()
    print(results.table(result), flush=True)
    say(f"result: {settings.out}")


def _checkpoint_digest(path: Path) -> str:
    try:
        return fingerprint(path)
    except OSError as error:
        raise InputError(f"{path}: {error.strerror}. Check --checkpoint, or train it first.") from error


def _find_source(settings: EvalSettings) -> _PolicySource:
    path = settings.checkpoint
    if settings.policy is None:
        saved = load_checkpoint(path)
        return _PolicySource(str(path), lambda device: ClonedPolicy(saved, path, device), saved.starts, None)
    factory = import_factory(settings.policy)
    file = sys.modules[settings.policy.partition(":")[0]].__file__
    digest = fingerprint(Path(file)) if file else None
    return _PolicySource(settings.policy, lambda device: factory(str(path), device), {}, digest)


def _read_tasks(settings: EvalSettings) -> list[TaskDemos]:
    dataset = []
    for part in read_dataset(settings.dataset, settings.tasks):
        limit = settings.max_episode_steps or maniskill.episode_steps(part.task)
        if sum(demo.steps > limit for demo in part.demos) > len(part.demos) / 2:
            warn(f"most demonstrations of {part.task.name} outlast --max-episode-steps {limit}")
        dataset.append(replace(part, task=replace(part.task, max_episode_steps=limit)))
    return dataset


def _prepare_out(out: Path) -> None:
    if out.is_dir():
        raise InputError(f"{out} is a folder. Give --out a file, such as {out / 'online_rollout.json'}.")
    make_folder(out.parent)


def _load_policy(
    source: _PolicySource, device: str, settings: EvalSettings, control_mode: str
) -> CheckedPolicy:
    seed_generators(settings.seed)
    policy = CheckedPolicy(source.load(device), source.name)
    if policy.control_mode != control_mode:
        raise InputError(
            f"{policy.name} has the control mode {policy.control_mode}, but {settings.dataset} has "
            f"{control_mode}. Evaluate it with a dataset of its own control mode."
        )
    return policy


def _render_backend(asked: str, simulator: Simulator, policy: CheckedPolicy, video: int) -> str:
    if not (policy.obs_spec.cameras or video):
        say("render backend: none (nothing is drawn)")
        return "none"
    purpose = f"{policy.name} sees images and" if policy.obs_spec.cameras else "--video"
    backend = simulator.pool.call(open_renderer, asked, purpose)
    say(f"render backend: {backend}{' (auto)' if asked == 'auto' else ''}")
    return backend


def _check_frames(runner: RolloutRunner, dataset: Sequence[TaskDemos], settings: EvalSettings) -> list[str]:
    """Compare frames with the dataset's, and return the tasks that had pictures and matched."""
    if not (settings.check_frames and runner.policy.obs_spec.cameras):
        return []
    pool, matched = runner.simulator.pool, []
    for part in dataset:
        # A folder may hold the same episodes with and without pictures.
        with_pictures = sorted(part.demos, key=lambda demo: "rgb" not in demo.obs_mode)
        demos = list(
            islice((demo for demo in with_pictures if pool.can_reproduce(part.task, demo)), frames.SAMPLES)
        )
        if frames.check_frames(pool, runner.render_config(part.task), demos, settings.out.parent):
            matched.append(part.task.name)
    return matched


def _note_outside_state(simulator: Simulator, tasks: Sequence[Task]) -> list[str]:
    """Log and return the tasks whose simulator state does not describe a start fully."""
    found = {task.name: places for task in tasks if (places := simulator.pool.outside_state(task))}
    for name, places in found.items():
        on_cpu = ", and it plays on physx_cpu" if simulator.batched else ""
        say(
            f"{name} keeps part of a start outside its state ({', '.join(places[:3])}). The dataset's starts "
            f"are used only where their seed gives them again{on_cpu}."
        )
    return list(found)


def _recipe(settings: EvalSettings, source: _PolicySource, runner: RolloutRunner) -> dict[str, Any]:
    """Return the settings that decide the records, besides the checkpoint, groups, device and physics."""
    return {
        "policy": settings.policy,
        "policy_digest": source.code_digest,
        "obs_mode": runner.policy.obs_spec.obs_mode,
        "control_mode": runner.policy.control_mode,
        "seed": settings.seed,
        "max_groups": settings.max_groups,
        "k": settings.k,
        "video": settings.video,
        "stop_at_success": settings.stop_at_success,
        "plain": settings.plain,
        "mani_skill": maniskill.VERSION,
        "render_backend": runner.render_backend,
    }


def _identity(group: EvalGroup) -> object:
    return [asdict(group.task), group.key, group.start.seed, group.start.digest]


def _warn_about_groups(settings: EvalSettings, groups: Sequence[EvalGroup]) -> None:
    in_dist = [group for group in groups if group.split == IN_DIST]
    if unseen := sum(group.trained_on is False for group in in_dist):
        say(
            f"{settings.checkpoint} never trained on {unseen} of the {len(in_dist)} starts "
            f"from {settings.dataset}, so _in_dist leaves them out."
        )
    if settings.k > 1 and settings.policy is None:
        say(f"the built-in policy does not sample, so a group's {settings.k} rollouts are alike.")


def _run_remaining(
    runner: RolloutRunner,
    groups: Sequence[EvalGroup],
    journal: Journal,
    settings: EvalSettings,
    progress: Progress,
) -> None:
    if journal.records:
        progress.advance(len(journal.records))
        say(f"resuming at {progress}")
    pool, checked = runner.simulator.pool, groups_to_check(groups, CHECK_EVERY)
    pool.plain.update(journal.plain_tasks)
    while len(journal.records) < progress.total:
        done = {record.group_key for record in journal.records}
        video_counts = Counter(
            (record.task, record.success_once) for record in journal.records if record.video
        )
        for batch in batches([group for group in groups if group.key not in done], settings.group_batch_size):
            task = batch[0].task
            rollouts = [
                Rollout(group, number, checked=number == 0 and group.key in checked)
                for group in batch
                for number in range(settings.k)
            ]
            needs_videos = min(video_counts[task.name, True], video_counts[task.name, False]) < settings.video
            rollout_results = runner.run_batch(rollouts, StepOptions(needs_videos, settings.stop_at_success))
            if pool.falls_back(task):
                _discard_task(task.name, journal, settings, progress)
                break
            journal.append(_record_episodes(runner, rollout_results, video_counts, settings))
            progress.advance(len(rollouts))
            say(str(progress))


def _discard_task(task: str, journal: Journal, settings: EvalSettings, progress: Progress) -> None:
    """Drop all of a task's episodes after the fast path differed, since the unchecked may be wrong too."""
    say(f"playing all of {task} again, on the plain path")
    videos = [record.video for record in journal.records if record.task == task and record.video]
    journal.discard_task(task)
    for video in videos:
        (settings.out.parent / video).unlink(missing_ok=True)
    progress.done = len(journal.records)


def _record_episodes(
    runner: RolloutRunner,
    rollout_results: Sequence[RolloutResult],
    video_counts: Counter[tuple[str, bool]],
    settings: EvalSettings,
) -> list[EpisodeRecord]:
    task = rollout_results[0].rollout.group.task
    records, videos = [], []
    for result in rollout_results:
        record = _record(result)
        if video_counts[task.name, record.success_once] < settings.video:
            video_counts[task.name, record.success_once] += 1
            name = _video_name(record)
            make_folder((settings.out.parent / name).parent)
            videos.append(
                VideoRequest(record.start_seed, result.states, settings.out.parent.absolute() / name)
            )
            record = replace(record, video=name)
        records.append(record)
    runner.simulator.pool.record_videos(runner.render_config(task), videos)
    return records


def _record(result: RolloutResult) -> EpisodeRecord:
    group, success = result.rollout.group, result.success
    return EpisodeRecord(
        task=group.task.name,
        split=group.split,
        group=group.index,
        rollout=result.rollout.number,
        start_seed=group.start.seed,
        trained_on=group.trained_on,
        steps=len(success),
        success_once=bool(success.any()),
        success_at_end=bool(success[-1]),
        first_success_step=int(success.argmax()) + 1 if success.any() else None,
        final_state=state_digest(result.final_state),
        video=None,
    )


def _video_name(record: EpisodeRecord) -> str:
    verdict = "success" if record.success_once else "failure"
    return f"videos/{record.task}_{verdict}_{record.split}_{record.group}_{record.rollout}.mp4"
