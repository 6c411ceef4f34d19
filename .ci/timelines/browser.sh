# shellcheck shell=bash
# Sourced by the checks that need a browser. It sets `python` to one that can drive Chromium.

source .ci/lib.sh

if ! command -v "${CHROMIUM:-chromium}" >/dev/null; then
    as_root=()
    ((EUID == 0)) || as_root=(sudo)
    "${as_root[@]}" apt-get update -qq
    "${as_root[@]}" apt-get install -qq --yes --no-install-recommends chromium fonts-liberation >/dev/null
fi
# shellcheck disable=SC2034
python=$(venv playwright playwright==1.66.1)/bin/python
