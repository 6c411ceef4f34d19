#!/usr/bin/env bash
# Records the runs of train.py that the page's tests read: record.sh CUSCOPE FOLDER
set -euo pipefail

cuscope=$(realpath "$1") job=$(realpath "$(dirname "$0")")/train.py
mkdir -p "$2" && cd "$2"

record() { timeout 120 "$cuscope" record "$@" -- python3 train.py; }

cp "$job" train.py
record -o training
record -o sampled --sample
# The edit moves every later line up by one.
sed -i -e '/time.sleep.*# mistake/d' -e 's/wide = 0.5.*# mistake/wide = functional.gelu(wide)/' \
    -e '/^import time/d' train.py
record -o mended
rm train.py
