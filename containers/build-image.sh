#!/usr/bin/env bash
# Builds IMAGE from DEFINITION without root, with Apptainer or SingularityCE.
set -euo pipefail

[[ $# == 2 ]] || { echo "usage: build-image.sh IMAGE DEFINITION" >&2; exit 2; }
program=$(type -P apptainer || type -P singularity || echo apptainer)
version=$("$program" --version)

# Apptainer, which may be installed as `singularity`, finds its own way to act as root.
if [[ $EUID == 0 || $version == apptainer* ]]; then
  exec "$program" build "$@"
fi

# SingularityCE needs a range of user ids from the administrator. From 3.11 it can use proot in their place.
options=(--fakeroot)
if type -P proot >/dev/null && ! grep -qsE "^($(id -un)|$EUID):" /etc/subuid; then
  options=()
fi
"$program" build ${options[@]+"${options[@]}"} "$@" || {
  status=$?
  echo "If that is about fakeroot: SingularityCE needs you in /etc/subuid or, from 3.11, proot on PATH." \
    "With neither, build the image on another machine, and copy it to the path in container.image." >&2
  exit "$status"
}
