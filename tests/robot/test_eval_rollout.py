import os
import shutil
import signal

import colours
import numpy as np
import pytest
from robot.launcher import Program, alive, read_json, wait_until

from hpcjobs.causes import diagnose

FIGURES = {"successes", "episodes", "pass1", "success_once", "success_at_end"}
SAMPLING = {"policy": "policies:Sampler", "max_groups": 8, "group_batch_size": 2, "max_episode_steps": 6}


def hang(evaluate, tmp_path, **values):
    """An evaluation that has finished two batches and waits in its third, and its workers."""
    marker = tmp_path / "hang"
    program = evaluate(**SAMPLING, workers=2, env={"HANG": marker}, **values)
    program.wait_for(marker)
    return program, [int(pid) for pid in marker.read_text().split()]


def test_the_figures_follow_from_the_records(evaluate, tmp_path):
    evaluate(max_groups=7, k=2, env={"HPCJOBS_PROGRESS": tmp_path / "progress"}).wait()
    result = read_json(tmp_path / "result.json")
    assert set(result) == {"PickCube-v1", "PushCube-v1", "_held_out", "_in_dist", "_episodes", "_meta"}
    push = result["PushCube-v1"]
    assert set(push) - {"_in_dist"} == set(push["_in_dist"]) == set(result["_held_out"]) == FIGURES
    assert (push["episodes"], push["_in_dist"]["episodes"], result["PickCube-v1"]["episodes"]) == (4, 2, 4)
    for split, episodes in (("held_out", 8), ("in_dist", 6)):
        records = [record for record in result["_episodes"] if record["split"] == split]
        successes = sum(record["success_once"] for record in records)
        figures = result[f"_{split}"]
        assert (figures["successes"], figures["episodes"]) == (successes, episodes)
        assert figures["pass1"] == successes / episodes > 0
        assert {record["trained_on"] for record in records} == {split == "in_dist"}
    assert (tmp_path / "progress").read_text() == "14/14 episodes\n"
    assert not (tmp_path / "result.json.partial").exists()


def test_the_result_does_not_depend_on_workers_or_batch_size(evaluate, tmp_path):
    for workers, size in ((1, 1), (3, 16), (2, 3)):
        evaluate(max_groups=8, workers=workers, group_batch_size=size, out=tmp_path / f"{size}.json").wait()
    assert len({record["final_state"] for record in read_json(tmp_path / "1.json")["_episodes"]}) == 8
    assert len({file.read_text() for file in tmp_path.iterdir()}) == 1


def test_an_interrupted_evaluation_ends_like_an_unbroken_one(evaluate, tmp_path):
    evaluate(**SAMPLING, workers=1, out=tmp_path / "unbroken.json").wait()
    for number, status in ((signal.SIGUSR1, 75), (signal.SIGTERM, 75), (signal.SIGKILL, -signal.SIGKILL)):
        program, workers = hang(evaluate, tmp_path)
        # Slurm signals every process of a job; the kernel, out of memory, kills only one.
        (os.kill if number == signal.SIGKILL else os.killpg)(program.pid, number)
        program.wait(status)
        wait_until(lambda workers=workers: not any(map(alive, workers)))
        with (tmp_path / "result.json.partial").open("a") as journal:
            journal.write('[{"task": "torn')

        assert "resuming at 4/8 episodes" in evaluate(**SAMPLING).wait()
        assert (tmp_path / "result.json").read_text() == (tmp_path / "unbroken.json").read_text()
        (tmp_path / "hang").unlink()


def test_the_journal_of_another_checkpoint_or_seed_is_not_resumed(evaluate, checkpoint, tmp_path):
    own = tmp_path / "own.pt"
    shutil.copy(checkpoint, own)
    program, _ = hang(evaluate, tmp_path, checkpoint=own)
    os.kill(program.pid, signal.SIGUSR1)
    program.wait(75)
    shutil.copy(tmp_path / "result.json.partial", tmp_path / "seeded.json.partial")

    assert "resuming" not in evaluate(**SAMPLING, checkpoint=own, seed=1, out=tmp_path / "seeded.json").wait()
    own.write_bytes(b"trained again")
    assert "resuming" not in evaluate(**SAMPLING, checkpoint=own).wait()
    first, second = (read_json(tmp_path / name)["_episodes"] for name in ("result.json", "seeded.json"))
    for one, other in zip(first, second, strict=True):
        assert one["start_seed"] == other["start_seed"] and one["final_state"] != other["final_state"]


def test_workers_ignore_the_warning_signal(evaluate, tmp_path):
    program, workers = hang(evaluate, tmp_path)
    for pid in workers:
        os.kill(pid, signal.SIGUSR1)
    (tmp_path / "hang").unlink()
    program.wait()


def test_a_dead_worker_is_an_error(evaluate, tmp_path):
    program, workers = hang(evaluate, tmp_path)
    os.kill(workers[1], signal.SIGKILL)
    (tmp_path / "hang").unlink()
    assert f"worker {workers[1]} died (signal 9" in program.error(status=1)
    assert not alive(workers[0]) and not (tmp_path / "result.json").exists()


def test_a_dataset_that_was_not_trained_on_gives_no_figure_in_distribution(evaluate, tmp_path):
    Program("demos", out=tmp_path / "other", tasks="PushCube", episodes=1, seed=7).wait()
    assert "never trained on 1 of the 1 starts" in evaluate(dataset=tmp_path / "other").wait()
    result = read_json(tmp_path / "result.json")
    assert (result["_in_dist"]["pass1"], result["_held_out"]["episodes"]) == (None, 1)


def test_the_labs_flags_are_accepted_up_to_the_missing_gpu(dataset, checkpoint, no_cuda, tmp_path):
    words = ["--checkpoint", checkpoint, "--dataset", dataset, "--out", tmp_path / "online_rollout.json"]
    words += ["--device", "cuda", "--max-groups", "700", "--group-batch-size", "16"]
    words += ["--sim-backend", "physx_cuda:0", "--render-backend", "cpu"]
    assert "--sim-backend physx_cuda:0: torch" in Program("eval_rollout", *words, env=no_cuda).error()


def test_auto_says_what_it_chose_and_a_renderer_is_needed_only_to_draw(evaluate, no_cuda, tmp_path):
    output = evaluate(device="auto", sim_backend="auto", render_backend="cpu", env=no_cuda).wait()
    assert "device: cpu (auto)" in output and "sim backend: physx_cpu (auto)" in output
    result = read_json(tmp_path / "result.json")
    assert [result["_meta"][key] for key in ("device", "sim_backend", "render_backend")] == [
        *("cpu", "physx_cpu", "none")
    ]
    assert (result["_in_dist"]["episodes"], result["_in_dist"]["pass1"]) == (0, None)


def test_auto_does_not_fall_back_to_the_cpu_where_slurm_gave_a_gpu(evaluate, dataset, no_cuda, tmp_path):
    for name in ("SLURM_JOB_GPUS", "SLURM_STEP_GPUS"):
        line = evaluate(device="auto", env={**no_cuda, name: 0}).error()
        assert "Slurm gave this job a GPU" in line and "device=cpu" in line
        assert diagnose(line + "\n").cause.name in ("cpu-only-torch", "gpu-unusable")
    assert "Slurm gave" in Program("train", dataset=dataset, out=tmp_path, env={**no_cuda, name: 0}).error()
    evaluate(device="cpu", env={**no_cuda, name: 0}).wait()
    evaluate(device="auto", env={**no_cuda, "SLURM_GPUS_ON_NODE": 0}).wait()


@pytest.mark.parametrize(
    ("values", "message"),
    [
        ({"checkpoint": "absent.pt"}, "absent.pt: No such file"),
        ({"checkpoint": "policies.py"}, "policies.py: truncated, or not a checkpoint"),
        ({"tasks": "PushCub"}, 'Did you mean "PushCube-v1"?'),
        ({"max_groups": 1}, "cannot cover 2 tasks"),
        ({"device": "cuda"}, "--device cuda: torch"),
        ({"device": "tpu"}, "unknown --device"),
        ({"sim_backend": "mujoco"}, "unknown --sim-backend"),
        ({"render_backend": "gpu"}, "--render-backend gpu: torch"),
        ({"video": 1}, "--video needs a renderer, but Vulkan"),
        ({"video": 1, "render_backend": "none"}, "--render-backend is none"),
        ({"out": "."}, "is a folder"),
    ],
)
def test_bad_input(evaluate, no_cuda, values, message):
    assert message in evaluate(**values, env=no_cuda).error()


def test_a_checkpoint_that_does_not_fit(evaluate, dataset, checkpoint, tmp_path):
    (tmp_path / "cut.pt").write_bytes(checkpoint.read_bytes()[:-100])
    assert "cut.pt: truncated" in evaluate(checkpoint=tmp_path / "cut.pt").error()
    Program("train", dataset=dataset, out=tmp_path, steps=0, tasks="PickCube").wait()
    assert "was not trained on PushCube-v1" in evaluate(checkpoint=tmp_path / "best.pt").error()


def test_videos_show_the_first_success_and_failure_and_change_no_score(evaluate, lavapipe, tmp_path):
    import imageio_ffmpeg

    values = {"tasks": "PushCube", "max_groups": 6, "max_episode_steps": 13, "group_batch_size": 4}
    evaluate(**values, out=tmp_path / "plain.json").wait()
    evaluate("--video", **values, env=lavapipe).wait()
    plain, records = (read_json(tmp_path / name)["_episodes"] for name in ("plain.json", "result.json"))
    assert [{**record, "video": None} for record in records] == plain
    firsts = {record["success_once"]: record["video"] for record in reversed(records)}
    assert set(firsts) == {True, False}
    assert set((tmp_path / "videos").iterdir()) == {tmp_path / name for name in firsts.values()}
    _, *frames = imageio_ffmpeg.read_frames(str(tmp_path / firsts[True]))
    first, last = (np.frombuffer(frames[index], np.uint8).astype(int) for index in (0, -1))
    assert len(frames) == 14 and np.abs(first - last).max() > 100
    assert colours.has_floor(first.reshape(256, 256, 3), colours.LIT_FLOOR)


@pytest.mark.gpu
def test_physx_cuda_scores_like_physx_cpu(evaluate, tmp_path):
    if not pytest.importorskip("torch").cuda.is_available():
        pytest.skip("no CUDA device")
    values = {"tasks": "PushCube", "max_groups": 40, "max_episode_steps": 0}
    evaluate(**values, out=tmp_path / "cpu.json").wait()
    evaluate(**values, device="cuda", sim_backend="physx_cuda:0", render_backend="cpu").wait()
    cpu, gpu = (read_json(tmp_path / name)["_episodes"] for name in ("cpu.json", "result.json"))
    assert (
        sum(one["success_once"] == other["success_once"] for one, other in zip(cpu, gpu, strict=True)) >= 32
    )
    assert any(record["success_once"] for record in gpu)
