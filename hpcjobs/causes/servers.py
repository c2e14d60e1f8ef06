"""Failures that `eval-rollout` reports of a policy server."""

from hpcjobs.causes.rules import rules

RULES = (
    *rules(
        "server-hang",
        "the policy server stopped answering",
        "Look in its log for where it stood. If it is only slow, as when it compiles its model, submit the "
        "job with a higher server_timeout. Otherwise: {retry}",
        r"^error: the policy server .{1,300} gave no answer in ",
    ),
    *rules(
        "server-lost",
        "the policy server could not be reached, or closed the connection",
        "See that it runs, and that the node can reach its address. With `server:` the job starts it. "
        "Then: {retry}",
        r"^error: (cannot reach|lost) the policy server ",
    ),
    *rules(
        "server-error",
        "the policy server answered with an error",
        "`hpcjobs logs` has its traceback, marked [server]. If it misses a key, add that to "
        "`observation_keys` and submit the job again. Otherwise mend the server. Then: {retry}",
        r"^error: the policy server .{1,300} reported an error: ",
    ),
)
