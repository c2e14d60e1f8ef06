import os

import pytest


@pytest.fixture(autouse=True)
def _outside_any_job(monkeypatch):
    for name in list(os.environ):
        if name.startswith(("WANDB_", "HPCJOBS_PREFLIGHT", "HPCJOBS_PROGRESS", "HPCJOBS_ATTEMPT")):
            monkeypatch.delenv(name)
