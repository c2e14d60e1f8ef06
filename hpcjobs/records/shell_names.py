"""The files and variables that shell text names. It reads the text, and never runs it."""

import functools
import re
from typing import Collection, Dict, List

from .code import USED_SUFFIXES
from .secrets import is_secret_name

# What Slurm, the node, the shell, modules or hpcjobs set. These differ between runs that are alike.
_NOT_THE_USERS = (
    r"(SLURMD?|SBATCH|SRUN|PMIX?|OMPI|PET|RAY|HPCJOBS|APPTAINER(ENV)?|SINGULARITY(ENV)?|BASH|LC|XDG|SSH|LMOD"
    r"|CONDA|MAMBA|LD|NCCL|GLOO|MASTER|CC)_\w*|(EBROOT|EBVERSION|MODULE|PYTHON|BASH)\w*|\w*_NUM_THREADS"
    r"|\w*_(VISIBLE_DEVICES|PROXY|proxy|CACHE|CACHE_DIR)|(CUDA|JAVA|HF|TORCH)_(HOME|PATH|ROOT)|WANDB_(MODE|DIR)"
    r"|(C|MAN|LIBRARY_|PKG_CONFIG_)?PATH|HOME|USER|LOGNAME|E?UID|GROUPS|HOST(NAME)?|SHELL|SHLVL|TERM|LANG|TZ"
    r"|(OLD)?PWD|TMP(DIR)?|SCRATCH|PROJECT(_DIR)?|WORK|DISPLAY|VIRTUAL_ENV|PS\d|IFS|S?RANDOM|SECONDS|PPID"
    r"|LINENO|OPT(ARG|IND)|REPLY|PIPESTATUS|FUNCNAME|OSTYPE|EPOCH\w+|(LOCAL|NODE)_RANK|WORLD_SIZE|_"
)
_VARIABLE = r"\$\{?([A-Za-z_]\w*)"
_WORD = r"""(?:\$\{\w+\}|[^\s'"`;&|<>(){}=,:\[\]@])+"""
_MAY_BE_A_PROGRAM = r"(\.|[A-Za-z_][\w.-]*)(/[\w-]+)+"
# Images count by content, like data.
IMAGE_SUFFIXES = (".sif", ".simg")


def without_comments(text: str) -> str:
    return re.sub(r"(?m)(^|\s)#.*", "", text) if "#" in text else text


def named_files(text: str) -> List[str]:
    """The words that may be code, settings or programs, but for those after `>`. They may hold variables."""
    text = without_comments(text)
    if ">" in text:
        text = re.sub(r">>?\s*\S+", " ", text)
    names = [name for piece in text.split() for name in _files_in(piece)]
    if "make" in names:
        names = [name for name in names if name != "make"] + ["Makefile"]
    if "cd " in text or "pushd " in text:
        folders = re.findall(r"""\b(?:cd|pushd) +["']?([\w./-]+)""", text)
        names += [f"{top}/{name}" for top in folders[:5] for name in names]
    return list(dict.fromkeys(names))


@functools.lru_cache(4096)
def _files_in(piece: str) -> List[str]:
    """Those in a text without spaces, and `make`. The commands of a sweep share nearly all such pieces."""
    # In ${CONFIG:-a.yaml} and "$DIR"/a.yaml, the punctuation is no part of the name.
    words = re.findall(_WORD, re.sub(r"\$\{\w+:?[-=]", " ", piece).replace('"/', "/"))
    suffixes = USED_SUFFIXES + IMAGE_SUFFIXES
    return [w for w in words if w == "make" or w.endswith(suffixes) or re.fullmatch(_MAY_BE_A_PROGRAM, w)]


def named_modules(text: str) -> List[str]:
    """The files that `-m MODULE` may stand for, from the folder that holds the package."""
    modules = re.findall(r" -m +([A-Za-z_][\w.]*)", without_comments(text))
    return [module.replace(".", "/") + end for module in modules for end in (".py", "/__main__.py")]


def written_names(text: str) -> List[str]:
    """The last parts of the names after `>`, and of those that `cp` and its like write to."""
    pattern = r"""(?m)(?:>>?\s*|\b(?:cp|mv|tee|rsync) [^;&|>\n]*?(?=\S+ *(?:[;&|>]|$)))(\S+)"""
    words = re.findall(pattern, without_comments(text))
    return [re.sub(r""".*/|["';&|)]""", "", word) for word in words]


def named_variables(text: str, known: Collection[str] = ()) -> List[str]:
    """The variables that the text takes from its caller. Secrets and the `known` ones are left out."""
    text = without_comments(text)
    first_uses: Dict[str, int] = {}
    for match in re.finditer(_VARIABLE, text):
        if _may_be_the_users(match[1]) and match[1] not in known:
            first_uses.setdefault(match[1], match.start())
    return sorted(name for name, place in first_uses.items() if not _is_assigned(name, text[:place]))


@functools.lru_cache(4096)
def _may_be_the_users(name: str) -> bool:
    return not (re.fullmatch(_NOT_THE_USERS, name) or is_secret_name(name))


def _is_assigned(name: str, before: str) -> bool:
    """Whether a finished statement has set it. An indented one may be in a branch that is not taken."""
    assignment = rf"(^(export |readonly )?|; *|\b(local|declare)( -\w+)? ){name}=.*[;\n]"
    return bool(re.search(rf"(?m){assignment}|\b(for|read( -\w+)*) {name}\b", before))
