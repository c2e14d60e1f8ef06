"""How far the rollouts may run ahead of the trainer. Pure."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Pace:
    groups: int
    sync_every: int
    staleness: float
    updates: int

    @property
    def bound(self) -> int:
        """The most groups between two syncs, with those carried over."""
        return int((1 + self.staleness) * (self.sync_every * self.groups))

    def version(self, step: int) -> int:
        """Of the weights that the rollouts have after `step` updates."""
        return step // self.sync_every

    def allowance(self, step: int) -> int:
        """How many groups may have been ordered since the run began. None is ordered only to be dropped."""
        trained_at_sync = self.version(step) * self.sync_every * self.groups
        return min(trained_at_sync + self.bound, self.updates * self.groups)
