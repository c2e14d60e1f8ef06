"""A model server for vla-eval. A script that pushes the cube stands in for the model."""

import sys
from typing import Any

import numpy as np
from vla_eval.model_servers.predict import PredictModelServer
from vla_eval.model_servers.serve import serve


class Pusher(PredictModelServer):
    def predict(self, obs: dict[str, Any], ctx: Any) -> dict[str, Any]:
        if ctx.step < 12:
            target = obs["cube"] + (-0.06, 0, 0.06 if ctx.step < 6 else 0)
        else:
            target = obs["goal"] + (-0.06, 0, 0.02)
        return {"actions": np.append(np.clip((target - obs["hand"]) * 8, -0.6, 0.6), -1)}


if __name__ == "__main__":
    serve(Pusher(), port=int(sys.argv[1]))
