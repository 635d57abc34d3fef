# What .ci/run and .ci/full share: installing tools, and running the Vulkan suites. Source it from the repository's root.
# shellcheck shell=bash

export CARGO_INCREMENTAL=0
tools=${LLAMERO_CI_TOOLS:-$PWD/target/tools}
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

install_vulkan() {
  debian libvulkan1 mesa-vulkan-drivers
  conda vulkan mesa-lavapipe=26.2.3 shaderc vulkan-validation-layers
  old_lavapipe=/usr/share/vulkan/icd.d/lvp_icd.$(uname -m).json
  new_lavapipe=$tools/vulkan/share/vulkan/icd.d/lvp_icd.$(uname -m).json
  # The package names its library without a folder.
  mkdir -p "$tools/layers"
  sed "s|\"libVkLayer|\"$tools/vulkan/lib/libVkLayer|" \
    "$tools/vulkan/share/vulkan/explicit_layer.d/VkLayer_khronos_validation.json" >"$tools/layers/validation.json"
}

# ignored ARGUMENTS...: runs the ignored tests that cargo's arguments and filters select. It fails if there is none.
ignored() {
  local log=$tools/last.log
  cargo test --workspace --locked "$@" --ignored 2>&1 | tee "$log" | grep -v -e '^$' -e '^running 0' -e ' 0 passed; 0 failed' -e '^ *Running'
  grep -Eq 'test result: ok\. [1-9]' "$log" || fail "no test matched: $*"
}

# validated DRIVER FILTER...: the back end's tests under the validation layers, which must load and stay silent.
validated() {
  # Debian's driver would load the system's libstdc++ first, which is too old for the layers.
  LD_PRELOAD=$tools/vulkan/lib/libstdc++.so.6 \
    VK_DRIVER_FILES=$1 VK_LAYER_PATH=$tools/layers VK_INSTANCE_LAYERS=VK_LAYER_KHRONOS_validation \
    VK_KHRONOS_VALIDATION_VALIDATE_SYNC=true VK_LOADER_DEBUG=layer \
    ignored --test vulkan -- --nocapture --test-threads 1 "${@:2}" | grep -E 'passed|FAILED|panicked|within|Validation|VUID|^error'
  grep -q 'Inserted device layer.*VK_LAYER_KHRONOS_validation' "$tools/last.log" || fail "the validation layers did not load"
  if grep -Eq 'Validation (Error|Warning)|VUID-|SYNC-HAZARD' "$tools/last.log"; then fail "the validation layers complained"; fi
}

# type_check TARGET: with the oldest supported Rust. ring's C code is not built, since that needs the target's SDK.
type_check() {
  conda "rust-$1" rust=1.94.0 "rust-std-$1=1.94.0"
  local ring
  ring=$(cargo metadata --quiet --locked --format-version 1 | grep -o '"links":"ring_core[0-9_]*"' | cut -d'"' -f4)
  PATH=$tools/rust-$1/bin:$PATH CARGO_TARGET_DIR=${CARGO_TARGET_DIR:-target}/cross \
    cargo check --quiet --workspace --locked --target "$1" --config "target.$1.$ring.skip='1'"
}
