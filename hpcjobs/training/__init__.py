"""What a trainer needs inside a job. Importing it loads no torch and starts nothing; see docs/training.md."""

from .checkpoints import Checkpoints
from .curricula import AdaptiveDifficulty, Bandit, Curriculum, GroupResult, Lesson, Phases
from .metrics import Metrics
from .preflight import Preflight
from .signals import Interruption

__all__ = [
    "AdaptiveDifficulty",
    "Bandit",
    "Checkpoints",
    "Curriculum",
    "GroupResult",
    "Interruption",
    "Lesson",
    "Metrics",
    "Phases",
    "Preflight",
]
