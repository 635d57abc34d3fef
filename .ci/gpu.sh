# Running the GPU back ends on their stand-ins. Source it after .ci/common.sh.
# shellcheck shell=bash disable=SC2034,SC2154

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

# validated DRIVER FILTER...: the back end's tests under the validation layers, which must load and stay silent.
validated() {
  # Debian's driver would load the system's libstdc++ first, which is too old for the layers.
  LD_PRELOAD=$tools/vulkan/lib/libstdc++.so.6 \
    VK_DRIVER_FILES=$1 VK_LAYER_PATH=$tools/layers VK_INSTANCE_LAYERS=VK_LAYER_KHRONOS_validation \
    VK_KHRONOS_VALIDATION_VALIDATE_SYNC=true VK_LOADER_DEBUG=layer \
    ignored --test executor -- --nocapture --test-threads 1 --skip shim "${@:2}" | grep -E 'passed|FAILED|panicked|within|Validation|VUID|^error'
  grep -q 'Inserted device layer.*VK_LAYER_KHRONOS_validation' "$tools/last.log" || fail "the validation layers did not load"
  if grep -Eq 'Validation (Error|Warning)|VUID-|SYNC-HAZARD' "$tools/last.log"; then fail "the validation layers complained"; fi
}

# on_wgpu ARGUMENTS...: ignored tests, with Metal's executor over lavapipe as their GPU.
on_wgpu() {
  VK_DRIVER_FILES=$new_lavapipe LLAMERO_TEST_DEVICE=Metal0 ignored "$@"
}

install_nvrtc() {
  nvrtc=$tools/nvrtc/nvidia/cuda_nvrtc/lib
  [ -e "$tools/nvrtc/ready" ] && return
  python3 -m venv "$tools/python"
  "$tools/python/bin/pip" install -q --disable-pip-version-check --upgrade --target "$tools/nvrtc" nvidia-cuda-nvrtc-cu12
  touch "$tools/nvrtc/ready"
}

# on_shim CARD ARGUMENTS...: ignored tests, with one of the CUDA shim's cards as their GPU.
on_shim() {
  debian g++
  LLAMERO_CUDA_SHIM=1 LLAMERO_TEST_DEVICE=$1 ignored "${@:2}"
}
