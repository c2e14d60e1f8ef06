# shellcheck shell=bash
# A script sources this when the supervisor starts it with --job. It defines the functions that the
# script's `job` may call, and then calls `job` or `server`. The files beside it run in the job's own Python.

hpcjobs_files=$HPCJOBS_TMP/.hpcjobs
hpcjobs_hooks=$HPCJOBS_TMP/hooks

# Shell that makes every Python after it report what it reads. It runs inside the container, if there is one,
# because an image may set a PYTHONPATH of its own.
# shellcheck disable=SC2016
hpcjobs_report_usage='if [ -n "${HPCJOBS_HOOK:-}" ]; then
  [ -n "${PYTHONPATH:-}" ] || export HPCJOBS_HAD_NO_PYTHONPATH=1
  export PYTHONPATH="$HPCJOBS_HOOK${PYTHONPATH:+:$PYTHONPATH}"
fi'

report_usage() {
  eval "$hpcjobs_report_usage"
}

# Stands in for apptainer. Before 3.10, Singularity has no --no-eval, and reads a variable as a shell
# would between double quotes.
as_singularity() {
  local name value word evaluates=1 words=()
  type singularity >/dev/null 2>&1 || { echo "apptainer: command not found" >&2; return 127; }
  [[ $(singularity exec --help) != *--no-eval* ]] || evaluates=
  for name in "${!APPTAINER@}"; do
    value=${!name}
    if [[ $evaluates && $name == APPTAINERENV_* ]]; then
      # shellcheck disable=SC1003,SC2016
      value=${value//'\'/'\\'} && value=${value//'$'/'\$'} && value=${value//'`'/'\`'}
    fi
    export "SINGULARITY${name#APPTAINER}=$value"
  done
  for word; do
    if [[ $evaluates && $word == --no-eval ]]; then evaluates=; else words+=("$word"); fi
  done
  singularity "${words[@]}"
}

# Each function below takes the words that start the job's container, or none if it has no container.

# add_import_hook FILE MODULE [CONTAINER...]: every Python that the command starts runs FILE's
# `after_import` once it has imported MODULE.
add_import_hook() {
  local file=$1 module=$2 path=${PYTHONPATH:-} variable=PYTHONPATH
  shift 2
  mkdir -p "$hpcjobs_hooks"
  cp "$hpcjobs_files/$file" "$hpcjobs_hooks/after_${module//./_}.py"
  [[ ! -e $hpcjobs_hooks/sitecustomize.py ]] || return 0
  cp "$hpcjobs_files/sitecustomize.py" "$hpcjobs_hooks"
  if (($#)); then # The image may set a PYTHONPATH of its own.
    # shellcheck disable=SC2016
    [[ -e $hpcjobs_files/path ]] || "$@" /bin/sh -c 'printf %s "$PYTHONPATH"' >"$hpcjobs_files/path" </dev/null
    path=$(<"$hpcjobs_files/path") variable=APPTAINERENV_PYTHONPATH
  fi
  export "$variable=$hpcjobs_hooks${path:+:$path}"
}

# Mounts repaired shaders over those of the job's SAPIEN. Any other Python gets them through a hook.
repair_lighting() {
  # shellcheck disable=SC2016
  local prepare='printf %s "$PYTHONPATH" >"$1/path"; ! command -v "$0" >/dev/null || "$0" "$1/lighting.py" "$1/mount"'
  "$@" /bin/sh -c "$prepare" "$HPCJOBS_PYTHON" "$hpcjobs_files" </dev/null
  [[ ! -e $hpcjobs_files/mount ]] || APPTAINER_MOUNT+=$'\n'$(<"$hpcjobs_files/mount")
  add_import_hook lighting.py sapien "$@"
}

keep_rendezvous_on_loopback() {
  add_import_hook loopback.py torch.distributed "$@"
}

keep_server_on_loopback() {
  add_import_hook server_loopback.py socket "$@"
}

mark_server_lines() {
  local line
  trap '' TERM # It ends when the server has written its last line.
  while IFS= read -r line || [[ $line ]]; do printf '[server] %s\n' "$line"; done
}

# Returns on the first node when all nodes have joined. On the others it runs until the job ends.
start_ray() {
  local ray_node=("$@" /bin/sh -c "$hpcjobs_report_usage"'; exec "$@"' sh)
  ray_node+=("$HPCJOBS_PYTHON" -c "$(<"$hpcjobs_files/ray_node.py")")
  if ((HPCJOBS_NODE_RANK > 0)); then
    "${ray_node[@]}"
    exit
  fi
  "${ray_node[@]}" &
  until [[ -e $HPCJOBS_TMP/ray-ready ]]; do
    kill -0 "$!" 2>/dev/null || exit 1
    sleep 0.2
  done
}

umask "${HPCJOBS_UMASK:-$(umask)}" && unset HPCJOBS_UMASK
if [[ ${2:-} == server ]]; then
  exec > >(mark_server_lines >&2) 2>&1
  server
  exit
fi
job
# An imported script notes here the status of a program that failed, when the script then goes on.
[[ ! -s $HPCJOBS_TMP/failed ]] || exit "$(tail -n 1 "$HPCJOBS_TMP/failed")"
