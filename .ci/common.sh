# What .ci/run and .ci/full share: installing tools, and running ignored tests. Source it from the repository's root.
# shellcheck shell=bash

export CARGO_INCREMENTAL=0 PYTHONDONTWRITEBYTECODE=1
# Some builds start outside the checkout, and share it too.
CARGO_TARGET_DIR=$(realpath -m "${CARGO_TARGET_DIR:-target}")
export CARGO_TARGET_DIR
# The tests build this, with optimized kernels.
# shellcheck disable=SC2034
llamero=$CARGO_TARGET_DIR/debug/llamero
tools=${LLAMERO_CI_TOOLS:-$PWD/target/tools}
# shellcheck disable=SC2034
real_model=HuggingFaceTB/SmolLM2-135M-Instruct
export LLAMERO_CACHE=$PWD/target/cache
mkdir -p "$tools"

step() { printf '\n== [%4d s] %s\n' "$SECONDS" "$*"; }
fail() { echo "error: $*" >&2; exit 1; }

# Installs the Debian packages that are missing.
debian() {
  dpkg -s "$@" >/dev/null 2>&1 && return
  local sudo=()
  [ "$(id -u)" = 0 ] || sudo=(sudo)
  "${sudo[@]}" apt-get update -qq
  "${sudo[@]}" env DEBIAN_FRONTEND=noninteractive apt-get install -qq -y --no-install-recommends "$@" >/dev/null
}

# conda NAME PACKAGE...: installs packages from conda-forge into $tools/NAME.
conda() {
  [ -e "$tools/$1/ready" ] && return
  command -v micromamba >/dev/null || fail "micromamba is needed to install ${*:2}"
  rm -rf "${tools:?}/$1"
  micromamba create -q -y -p "$tools/$1" -c conda-forge "${@:2}" >/dev/null
  touch "$tools/$1/ready"
}

# ignored ARGUMENTS...: runs the ignored tests that cargo's arguments and filters select. It fails if there is none.
ignored() {
  local log=$tools/last.log
  cargo test --workspace --locked "$@" --ignored 2>&1 | tee "$log" | grep -v -e '^$' -e '^running 0' -e ' 0 passed; 0 failed' -e '^ *Running'
  grep -Eq 'test result: ok\. [1-9]' "$log" || fail "no test matched: $*"
}

# type_check TARGET: with the oldest supported Rust. ring's C code is not built, since that needs the target's SDK.
type_check() {
  conda "rust-$1" rust=1.94.0 "rust-std-$1=1.94.0"
  local ring
  ring=$(cargo metadata --quiet --locked --format-version 1 | grep -o '"links":"ring_core[0-9_]*"' | cut -d'"' -f4)
  PATH=$tools/rust-$1/bin:$PATH CARGO_TARGET_DIR=$CARGO_TARGET_DIR/cross \
    cargo check --quiet --workspace --all-targets --locked --target "$1" --config "target.$1.$ring.skip='1'"
}
