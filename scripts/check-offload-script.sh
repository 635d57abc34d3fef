#!/usr/bin/env bash
# Checks that a PowerShell script written to benchmark llama.cpp's offloading works with llamero's links.
#
#   scripts/check-offload-script.sh BINARY MODEL SCRIPT.ps1
#
# The script runs as it is, but for its cmake lines, on the device that LLAMA_ARG_DEVICE names (Vulkan0 by default).
# It must write five rows with non-zero times, and its runs must offload 0 to 4 layers. MODEL needs four layers or
# more. pwsh and vulkaninfo must be on the PATH.
set -euo pipefail

fail() {
    echo "error: $*" >&2
    exit 1
}

[ $# -eq 3 ] || fail "usage: $0 BINARY MODEL SCRIPT.ps1"
for file in "$@"; do [ -f "$file" ] || fail "$file is not a file"; done
for tool in pwsh vulkaninfo; do command -v "$tool" >/dev/null || fail "$tool is not on the PATH"; done
binary=$(realpath "$1") model=$(realpath "$2") script=$(realpath "$3")
export LLAMA_ARG_DEVICE=${LLAMA_ARG_DEVICE:-Vulkan0}

work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
cd "$work"
export LLAMERO_CACHE=$work/cache POWERSHELL_TELEMETRY_OPTOUT=1 POWERSHELL_UPDATECHECK=Off

# The files that the script expects from a build on Windows.
"$binary" link build/bin >/dev/null
for link in build/bin/*; do mv "$link" "$link.exe"; done
mkdir -p models/7B
ln -s "$model" models/7B/ggml-model-f16.gguf
grep -v '^cmake ' "$script" >measure.ps1

# The script keeps a run's output in a variable and never shows it. A breakpoint copies it out, with the script's own
# name for the setting, and leaves the script's text alone.
cat >observe.ps1 <<'END'
Set-PSBreakpoint -Variable Output -Mode Write -Action {
    @($Output | ForEach-Object { "$_" }) + "exit status $LASTEXITCODE" | Add-Content "runs-$Layers.log"
} | Out-Null
& ./measure.ps1
END
pwsh -NoLogo -NoProfile -NonInteractive -File observe.ps1 </dev/null || fail "the script failed"

grep -q "$LLAMA_ARG_DEVICE" vk_device_info.txt || fail "the device list lacks $LLAMA_ARG_DEVICE"
cat benchmark_results.csv
awk -F, 'NR > 1 && $1 == (NR == 2 ? "CPU" : "Vulkan") && $2 == NR - 2 && $3 > 0 && $4 > 0 && $5 > 0 { good++ }
         END { exit !(NR == 6 && good == 5) }' benchmark_results.csv ||
    fail "the CSV does not have five rows with non-zero times"

for layers in 0 1 2 3 4; do
    log=runs-$layers.log
    for expected in "offloaded $layers/" '^exit status 0$'; do
        count=$(grep -ac "$expected" "$log" || true)
        [ "$count" = 3 ] || { cat "$log" >&2; fail "$count of 3 runs with $layers layers show '$expected'"; }
    done
    grep -am1 'offloaded' "$log"
done
echo "ok: five rows with non-zero times, and 0 to 4 layers offloaded"
