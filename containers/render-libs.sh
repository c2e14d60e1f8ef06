#!/usr/bin/env bash
# Installs lavapipe, a Vulkan driver that draws on the CPU, into a folder of its own. Needs no root.
#
# A MIG slice has no graphics API, so ManiSkill's cameras need such a driver there. Debian 12's own
# (Mesa 22.3) will not do: SAPIEN answers 'Failed to find a supported physical device "cpu"'.
set -euo pipefail

readonly package='mesa-lavapipe=26.2.3'
icd=share/vulkan/icd.d/lvp_icd.$(uname -m).json

refuse() {
  echo "render-libs.sh: $*" >&2
  exit 2
}

[[ $# == 1 && -n $1 && $1 != -* ]] || refuse "usage: render-libs.sh FOLDER"
# Links stay unresolved: a container knows /scratch, but not the file system behind it.
prefix=$(realpath --canonicalize-missing --no-symlinks -- "$1")
[[ $prefix != *[:\;\"\\[:cntrl:]]* ]] ||
  refuse "$prefix cannot be named in LD_LIBRARY_PATH or a driver manifest. Choose a plainer name."

if [[ -f $prefix/$icd && -f $prefix/lib/libvulkan_lvp.so ]]; then
  grep -qF "\"$prefix/lib/libvulkan_lvp.so\"" "$prefix/$icd" ||
    refuse "$prefix was installed under another path, which $icd still names. Remove it and run this again."
  echo "$prefix already holds lavapipe." >&2
  exit 0
fi
[[ ! -e $prefix || (-d $prefix && -z $(ls -A "$prefix")) ]] ||
  refuse "$prefix exists and holds something else. Name a new folder."

installer=$(command -v micromamba || command -v mamba || command -v conda) ||
  refuse "found none of micromamba, mamba and conda on PATH. Install one; micromamba is a single file."

# The prefix appears by one rename, so that it is complete or absent whenever this script is stopped.
mkdir -p "$(dirname "$prefix")"
staging=$(mktemp -d "$prefix.partial.XXXXXX")
trap 'rm -rf "$staging"' EXIT
trap 'exit 130' INT
trap 'exit 143' TERM HUP

"$installer" create --yes --quiet --prefix "$staging/env" --override-channels --channel conda-forge "$package" >&2

# The libraries find each other by relative paths, but the manifest names the driver by an absolute one.
manifest=$(<"$staging/env/$icd")
rm "$staging/env/$icd"
printf '%s\n' "${manifest//"$staging/env"/"$prefix"}" >"$staging/env/$icd"

mv --no-target-directory "$staging/env" "$prefix"
echo "Installed lavapipe. In hpcjobs.yaml, under container, set render_libs: $prefix" >&2
