"""Why Slurm ended a job, or refused it."""

from hpcjobs.causes.rules import rules

_ENDED = r"\*\*\* (JOB|STEP) \S{1,40} ON \S{1,255} CANCELLED AT [^*]{1,60} DUE TO "

OUT_OF_MEMORY = rules(
    "out-of-memory",
    "it used more memory than it asked for",
    "{retry} --mem MORE. For later runs raise `resources.mem` (in a script, --mem), or `resources.max_mem`, "
    "up to which a run on Slurm tries again by itself.",
    # "oom-kill event(s)" up to Slurm 22.05, and "oom_kill event" or "oom_kill events" since.
    r"Detected [0-9]+ oom[-_]kill event",
    r"exceeded (virtual )?memory limit \([0-9]+ > [0-9]+\), being killed",
    r"srun: error: \S{1,1000}: tasks? [0-9,-]{1,1000}: Out Of Memory$",
)

# What slurmstepd and srun write into a job's log.
STEPD = (
    *rules(
        "cancelled",
        "it was cancelled",
        "To run it after all: {retry}",
        # One step can be cancelled while its job goes on. The lower-case "to" is Slurm's, from 25.05.
        r"\*\*\* JOB \S{1,40} ON \S{1,255} CANCELLED AT (?![^*]{0,60}DUE TO)[^*]{1,100}\*\*\*",
    ),
    *rules(
        "time-limit",
        "it ran out of time",
        "{retry} --time LONGER. For later runs raise `resources.time`, or `restarts` if the program resumes.",
        _ENDED + "TIME LIMIT",
    ),
    *rules("preempted", "a job of higher priority took its node", "{retry}", _ENDED + "PREEMPTION"),
    *rules(
        "requeued",
        "it was put back in the queue",
        "Nothing, while `hpcjobs status` shows it as pending. Otherwise: {retry}",
        _ENDED + "JOB REQUEUE",
    ),
    *rules("node-failure", "its node failed", "{retry}", _ENDED + "NODE FAILURE"),
    *OUT_OF_MEMORY,
)

# What sbatch says. A limit's own name stands on a line before the general "violates accounting/QOS policy".
SBATCH = (
    *rules(
        "submit-limit",
        "you have as many jobs in the queue as the cluster allows",
        "When some have ended, the same `hpcjobs submit` command submits the rest.",
        r"(Max|Grp)SubmitJobs?(PerUser|PerAccount|Limit)",
    ),
    *rules(
        "time-refused",
        "the time asked for is missing, or more than is allowed",
        "Lower `resources.time`. A program that resumes can go on over several `restarts`.",
        r"Requested time limit is invalid|Time limit specification required",
        r"MaxWallDurationPerJobLimit",
    ),
    *rules(
        "bad-account",
        "the account is missing, or not one that you may use here",
        "Set `account` to one of those that `sshare -U` lists.",
        r"Invalid account or account/partition combination",
        r"Please specify one of the following accounts",
    ),
    *rules(
        "bad-qos",
        "the QOS does not exist, or is not open to this account or partition",
        "Check `account` and `resources.partition`; `sacctmgr show assoc user=$USER` lists what you may use.",
        r"Invalid qos specification",
    ),
    *rules(
        "policy-limit",
        "the request breaks a limit of your account or QOS",
        "Change `resources` to fit the limit, or submit fewer seeds; `sacctmgr show qos` lists the limits.",
        r"error: (QOS|Assoc)(Max|Min|Grp)\w{1,60}$|Job violates accounting/QOS policy",
    ),
    *rules(
        "bad-partition",
        "the partition does not exist, or is closed to you",
        "Set `resources.partition` to one that `sinfo -s` lists, or leave it out where there is a default.",
        r"Invalid partition name specified|No partition specified or system default partition",
        r"User's group not permitted to use this partition|Required partition not available",
    ),
    *rules(
        "bad-gpu",
        "the cluster has no such GPU",
        "Set `resources.gpu` to a name that `sinfo -o %G` lists.",
        r"Invalid generic resource \(gres\) specification",
        r"Invalid Trackable RESource \(TRES\) specification|Invalid GRES specification",
    ),
    *rules(
        "no-such-node",
        "no node has that much memory, that many cores and that GPU together",
        "Compare `resources.mem`, `resources.cpus` and `resources.gpu` with `sinfo -o '%P %m %c %G'`.",
        r"Requested node configuration is not available",
        r"Memory required by task is not available|More processors requested than permitted",
    ),
    *rules(
        "array-too-large",
        "the array has more tasks, or a higher index, than the cluster allows",
        "Submit fewer seeds at a time; `scontrol show config` gives MaxArraySize.",
        r"Invalid job array specification",
    ),
    *rules(
        "memory-options",
        "memory is asked for in two ways that exclude each other",
        "Keep only `resources.mem`: remove --mem-per-cpu and --mem-per-gpu, also from the environment.",
        r"--mem-per-gpu are mutually exclusive|SLURM_MEM_PER_NODE are mutually exclusive",
    ),
    *rules(
        "dependency-refused",
        "Slurm no longer knows a job that this one was to wait for",
        "Run the same `hpcjobs submit` command again.",
        r"Job dependency problem",
    ),
    *rules(
        "controller-timeout",
        "Slurm's controller did not answer in time; it may have taken the job all the same",
        "Run the same `hpcjobs submit` command later. It finds the job if it exists, and repeats nothing.",
        r"Socket timed out on send/recv operation",
    ),
    *rules(
        "controller-down",
        "Slurm's controller cannot be reached",
        "Run the same `hpcjobs submit` command when `sinfo` answers again.",
        r"Unable to contact slurm controller",
    ),
    *rules(
        "queue-full",
        "the cluster's queue is full",
        "Run the same `hpcjobs submit` command later.",
        r"submission failed: (Resource temporarily unavailable|Unable to create job record)",
    ),
)
