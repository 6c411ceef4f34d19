# shellcheck shell=bash
# Sourced by the checks that need a browser. It sets `python` to one that can drive Chromium.

source .ci/lib.sh

command -v "${CHROMIUM:-chromium}" >/dev/null || debian chromium fonts-liberation
# shellcheck disable=SC2034
python=$(venv playwright playwright==1.66.1)/bin/python
