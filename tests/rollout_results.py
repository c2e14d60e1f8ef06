from hpcjobs.robot.evaluation.results import EpisodeRecord, summarise


def rollout(won, starts=range(100)):
    """A result of eval-rollout that succeeds from the first `won` of its held-out starts."""
    records = [
        EpisodeRecord("Push", split, n, 0, start, None, 50, n < most, n < most, None, "", None)
        for split, most in (("held_out", won), ("in_dist", 3))
        for n, start in enumerate(starts)
    ]
    return summarise(records, {})
