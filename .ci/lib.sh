# shellcheck shell=bash
# Helpers that the scripts in .ci/checks/ source. Each installs once under target/tools/NAME, again
# if its list of packages changes, and prints that folder.

tools=$(cd "$(dirname "${BASH_SOURCE[0]}")/.." && pwd)/target/tools

# venv NAME SPEC…: a Python environment with these packages and their dependencies.
venv() { install_once fill_venv "$@"; }

# wheels NAME SPEC…: these wheels alone, unpacked.
wheels() { install_once fill_wheels "$@"; }

# conda NAME SPEC…: an environment with these packages of conda-forge.
conda() { install_once fill_conda "$@"; }

# npm_packages NAME FOLDER: the packages that FOLDER's lock file pins. It prints their node_modules.
npm_packages() {
    local folder
    folder=$(install_once fill_npm "$1" "$2" "$(cksum <"$2/package-lock.json")") && echo "$folder/node_modules"
}

# cargo_program NAME CRATE@VERSION: that crate's program, in bin/.
cargo_program() { install_once fill_cargo "$@"; }

# nvrtc: prints the path of the libnvrtc that the checks compile with, for CUSCOPE_NVRTC.
nvrtc() {
    local folder
    folder=$(wheels nvrtc nvidia-cuda-nvrtc==13.0.88) && echo "$folder/nvidia/cu13/lib/libnvrtc.so.13"
}

# debian PACKAGE…: installs these for the whole system, and prints nothing.
debian() (
    local as_root=()
    mkdir -p "$tools"
    # Another check may be installing too.
    exec {lock}>"$tools/debian.lock" && flock "$lock"
    ((EUID == 0)) || as_root=(sudo)
    "${as_root[@]}" apt-get update -qq
    "${as_root[@]}" apt-get install -qq --yes --no-install-recommends "$@" >/dev/null
)

fill_npm() {
    mkdir "$1" && cp "$2"/package{,-lock}.json "$1" && npm ci --silent --ignore-scripts --prefix "$1"
}

# Optimizing takes longer than it saves in a single run.
fill_cargo() {
    cargo install --quiet --locked --debug --config profile.dev.debug=false \
        --config 'profile.dev.package."*".opt-level=0' --root "$@"
}

fill_venv() {
    python3 -m venv "$1" && "$1/bin/pip" install --quiet --disable-pip-version-check "${@:2}"
}

fill_wheels() {
    python3 -m pip install --quiet --disable-pip-version-check --no-deps --no-compile --target "$@"
}

fill_conda() {
    if ! command -v micromamba >/dev/null; then
        echo "this check installs from conda-forge, and needs micromamba on the PATH"
        return 1
    fi
    micromamba create --quiet --yes --override-channels --channel conda-forge --prefix "$@"
}

install_once() (
    local fill=$1 folder=$tools/${2:?a name is needed}
    shift 2
    mkdir -p "$tools"
    # Another check may be installing the same.
    exec {lock}>"$folder.lock" && flock "$lock"
    # The stamp is written last, so an interrupted install starts over.
    if [[ ! -f $folder/.installed || $(<"$folder/.installed") != "$*" ]]; then
        rm -rf "$folder"
        "$fill" "$folder" "$@" >&2 || return
        echo "$*" >"$folder/.installed"
    fi
    echo "$folder"
)
