"""Failures of the libraries around a training: Hugging Face, W&B, Hydra and LeRobot."""

from hpcjobs.causes.rules import rules

RULES = (
    *rules(
        "hub-not-cached",
        "a file of Hugging Face is not in the cache, and the job is offline or cannot reach the Hub",
        "On the login node, with the job's HF_HOME and without HF_HUB_OFFLINE: hf download NAME (add "
        "--repo-type dataset for a dataset; for `datasets`, call load_dataset once). Then: {retry}",
        r"LocalEntryNotFoundError: ",
        r"OfflineModeIsEnabled: ",
        r"^OSError: We couldn't connect to '\S{1,200}' to load ",
        r"^ConnectionError: Couldn't reach '\S{1,200}' on the Hub",
        lines_after=1,
        is_vague=True,
    ),
    *rules(
        "hub-no-access",
        "Hugging Face refused: the repository is gated, private or misspelt",
        "Check its name, and ask for access on its page. Export HF_TOKEN and list it under `secrets`. "
        "Then: {retry}",
        r"\b(GatedRepoError|RepositoryNotFoundError): 40[134] Client Error",
        r"^OSError: You are trying to access a gated repo",
        r"^OSError: \S{1,500} is not a local folder and is not a valid model identifier",
        r"DatasetNotFoundError: Dataset '\S{1,200}' (doesn't exist on the Hub|is a gated dataset)",
    ),
    *rules(
        "hub-rate-limit",
        "Hugging Face refused because of too many requests, as when many seeds download at once",
        "On the login node: hf download NAME. Set HF_HUB_OFFLINE=1 in `env`. Then: {retry}",
        r"HfHubHTTPError: 429 ",
    ),
    *rules(
        "wandb-unreachable",
        "W&B could not reach its server; on many clusters compute nodes have no internet",
        "Set WANDB_MODE=offline in `env`. Then: {retry}. Afterwards, `wandb sync` on the login node uploads "
        "the runs.",
        r"CommError: Run initialization has timed out after",
        r"(InitStart|Usage)Error: Error communicating with wandb process",
    ),
    *rules(
        "wandb-no-key",
        "W&B has no API key, and a job cannot ask for one",
        "Export WANDB_API_KEY and list it under `secrets`, or set WANDB_MODE=offline in `env`. Then: {retry}",
        r"UsageError: api_key not configured",
        r"UsageError: No API key configured",
    ),
    *rules(
        "wandb-service",
        "W&B's helper process did not start in time, as happens on a slow shared file system",
        "Set WANDB__SERVICE_WAIT=300 in `env`. Then: {retry}",
        r"ServicePollForTokenError: Failed to read port info",
        r"ServiceStartTimeoutError: Timed out waiting for wandb service",
    ),
    *rules(
        "hydra-import",
        "Hydra could not import a `_target_`: its name is wrong, or its module failed to import",
        "Set HYDRA_FULL_ERROR=1 in `env` to see which import failed. Correct the name, or install what is "
        "missing. Then: {retry}",
        r"Error locating target '",
        is_vague=True,
    ),
    *rules(
        "hydra-override",
        "an override does not fit Hydra's config",
        "Correct it in the job's command or parameters: KEY=VALUE changes a key, +KEY=VALUE adds one, and "
        "++KEY=VALUE does either. Then submit it again.",
        r"(^|Exception: )Could not override '",
        r"(^|Exception: )Could not append to config\. An item is already at",
        r" appears more than once in the final defaults list$",
        lines_after=3,
    ),
    *rules(
        "hydra-syntax",
        "Hydra cannot parse an override",
        "A value with brackets, commas, spaces or = needs quotes that reach Hydra: \"KEY='VALUE'\". Correct "
        "the command, then submit it again.",
        r"^See https://hydra\.cc/docs/\S{0,20}advanced/override_grammar/basic for details",
    ),
    *rules(
        "config-key",
        "the program or an interpolation reads a key that its OmegaConf config lacks",
        "Correct the key's name, or add it with +KEY=VALUE. Then submit it again.",
        r"^omegaconf\.errors\.Config(Attribute|Key)Error: (Key '.{1,200}' is not in struct|Missing key )",
        r"^omegaconf\.errors\.InterpolationKeyError: ",
    ),
    *rules(
        "hydra-config",
        "Hydra cannot find a config file, or an option of a config group",
        "Correct the name, or --config-path, which starts from the program's folder. Then submit it again.",
        r"(^|Exception: )Cannot find primary config '",
        r"(^|Exception: )In '[^']{1,200}': Could not find '",
        lines_after=4,
    ),
    *rules(
        "hydra-missing-value",
        "a value that Hydra's config marks with ??? was not given",
        "Add KEY=VALUE to the job's command. Then submit it again.",
        r"MissingMandatoryValue: Missing mandatory value",
        r"(^|Exception: )You must specify '\S{1,200}', e\.g, ",
        lines_after=1,
    ),
    *rules(
        "missing-ffmpeg",
        "a shared library is missing: torchcodec cannot load FFmpeg's, or does not fit this torch",
        "Add FFmpeg to the image or to `container.native_libs`, and install the torchcodec made for your "
        "torch. Then: {retry}. LeRobot can do without it: --dataset.video_backend=pyav",
        (r"libav\w{1,10}\.so[.0-9]{0,4}: cannot open shared", r"^\[end of libtorchcodec loading traceback"),
        r"^\[end of libtorchcodec loading traceback|RuntimeError: Could not load libtorchcodec",
        host_fix="Add FFmpeg to `modules` or to the conda environment, and install the torchcodec made for "
        "your torch. Then: {retry}. LeRobot can do without it: --dataset.video_backend=pyav",
    ),
    *rules(
        "output-folder-exists",
        "the program wants a new folder, but the run's folder is made before it starts, and kept for a retry",
        "Give it a folder inside, such as {{ out }}/train. So that a later attempt can start too, have the "
        "program resume, or set `resumes: false`. Then: {submit}",
        r"^(FileExists|Runtime|Value)Error: Output directory .{1,1000} already exists",
        r"^FileExistsError: .{0,1000}/(seed_[0-9]+|shared)/?(['\" ,]|\.?$)",
    ),
)
