"""What a trainer needs inside a job. Importing it loads no torch and starts nothing; see docs/training.md."""

from .bandit import Bandit
from .checkpoints import Checkpoints
from .curriculum import Curriculum, GroupResult, Lesson
from .difficulty import AdaptiveDifficulty
from .interruption import Interruption
from .metrics import Metrics
from .phases import Phases
from .preflight import Preflight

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
