"""Runs `rl` with the faults that the environment asks for."""

import os
import runpy
import signal

from robot.meddling import signal_after_writing

from hpcjobs.robot.envs import scene
from hpcjobs.robot.envs.fast import RuledScene
from hpcjobs.robot.evaluation.groups import FIRST_HELD_OUT_SEED
from hpcjobs.robot.rl.trainer import Trainer


def break_the_fast_path():
    """It halves the actions, but not in a training's first episodes, which are always checked."""
    reset, advance = RuledScene.reset, RuledScene.advance

    def counted_reset(self, starts):
        self.resets = getattr(self, "resets", 0) + 1
        self.scale = 0.5 if self.resets > 3 or starts[0].seed >= FIRST_HELD_OUT_SEED else 1
        return reset(self, starts)

    RuledScene.reset = counted_reset
    RuledScene.advance = lambda self, chunks, *rest: advance(self, chunks * self.scale, *rest)


def reverse(weights):
    """Make a policy do the opposite."""
    for name in list(weights)[-2:]:
        weights[name].neg_()


def reverse_the_policy_in(updates):
    learn = Trainer.learn

    def learn_and_reverse(self, *arguments, **options):
        figures = learn(self, *arguments, **options)
        if self.step in updates:
            reverse(self.learner.network.state_dict())
        return figures

    Trainer.learn = learn_and_reverse


if __name__ == "__main__":
    if "BREAK_FAST_PATH" in os.environ:
        break_the_fast_path()
    if "CHECK_EVERY" in os.environ:
        scene.CHECK_EVERY = int(os.environ["CHECK_EVERY"])
    if "KILL_AFTER" in os.environ:
        signal_after_writing(os.environ["KILL_AFTER"], signal.SIGKILL)
    if "REVERSE_IN" in os.environ:
        reverse_the_policy_in({int(word) for word in os.environ["REVERSE_IN"].split(",")})
    runpy.run_module("hpcjobs.robot.rl", run_name="__main__")
