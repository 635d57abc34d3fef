#!/usr/bin/env bash
# Checks and times each GPU, through each API, in under eight minutes:  bench/gpu.sh BINARY [DEVICE...]
# It needs no network and no files, only bash, awk, grep and coreutils. Models have random weights.
# MODEL names a GGUF file to use instead, and PROMPT, GENERATE, DEPTH and LIMIT_SECONDS change the sizes.
set -uo pipefail
[ $# -gt 0 ] || { sed -n '2,4s/^# //p' "$0" >&2; exit 2; }
llamero=$1 devices=("${@:2}") limit=${LIMIT_SECONDS:-470} failures=()
small=(--synthetic 1b:q4_k_m) large=(--synthetic 7b:q4_0)
[ -z "${MODEL:-}" ] || small=(-m "$MODEL") large=(-m "$MODEL")
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT

"$llamero" devices | tee "$scratch/devices"
if [ ${#devices[@]} = 0 ]; then
  # The first card of each API.
  read -r -a devices < <(awk -F: '/^[^ ]/ { name = $1 } name ~ /^(CUDA|Metal|Vulkan)0$/ && /^ +type / && !/software/ { printf "%s ", name }' "$scratch/devices")
  if grep -q LLAMERO_NVRTC "$scratch/devices"; then failures+=("CUDA: there is a card, but no NVRTC"); fi
fi
[ ${#devices[@]} -gt 0 ] || { echo "error: there is no GPU" >&2; exit 1; }

heading() { printf '\n== [%3d s] %s\n' "$SECONDS" "$*"; }

# until_second N ARGUMENTS...: runs llamero, and stops it N seconds after the script's start.
until_second() {
  local left=$(($1 - SECONDS)) status=124
  if [ $left -gt 0 ]; then timeout -k 2 $left "$llamero" "${@:2}" 2> >(tee -a "$scratch/errors" >&2); status=$?; fi
  [ $status != 124 ] || echo "out of time; compiled kernels are kept, so another run gets further"
  return $status
}

# compare EXPECTED ACTUAL: two files of logits differ by less than a tenth of their spread, and hold no NaN.
# Rounding activations to bytes makes a few hundredths, and a wrong kernel makes about one.
compare() {
  values() { od -An -v -j128 -w4 -tf4 "$1"; }
  paste <(values "$1") <(values "$2") | awk '
    NF != 2 || /nan|inf/ { bad++ }
    { sum += $1; squares += $1 * $1; errors += ($1 - $2) ^ 2 }
    END {
      share = NR ? sqrt(errors / (squares - sum * sum / NR)) : 1
      printf "%d logits differ from the CPU'\''s by %.4f of their spread\n", NR, share
      exit bad || !(share < 0.1)
    }'
}

# Compiling the suite's kernels takes one core for minutes, so all that is not timed runs side by side.
checks_end=$((limit * 2 / 3))
for ((token = 1; token <= 72; token++)); do echo $((token * 431 % 30000)); done >"$scratch/ids"
head -n 6 "$scratch/ids" >"$scratch/few"
logits() { until_second $checks_end logits "${small[@]}" --ids "$scratch/$1" -o "$scratch/$2-$1.npy" -dev "${@:2}"; }
jobs=()
for device in "${devices[@]}"; do
  until_second $checks_end devices --check "$device" >"$scratch/$device.log" 2>&1 &
  jobs+=($!)
done
logits ids none 2>/dev/null && logits few none 2>/dev/null || failures+=("the CPU's logits")
for device in "${devices[@]}"; do
  heading "$device: a whole model, as a prompt and token by token"
  logits ids "$device" -ngl all && compare "$scratch/none-ids.npy" "$scratch/$device-ids.npy" || failures+=("$device: prompt")
  logits few "$device" -ngl all -ub 1 && compare "$scratch/none-few.npy" "$scratch/$device-few.npy" || failures+=("$device: decoding")
done
for index in "${!devices[@]}"; do
  wait "${jobs[index]}" || failures+=("${devices[index]}: devices --check")
  heading "${devices[index]}: devices --check, whose speeds were taken on a busy card"
  cat "$scratch/${devices[index]}.log"
done

for device in "${devices[@]}"; do
  heading "$device: speed"
  until_second "$limit" bench "${large[@]}" -dev "$device" -ngl all -p "${PROMPT:-512}" -n "${GENERATE:-128}" -r 3 ||
    failures+=("$device: speed")
  heading "$device: state transfer, on a fragmented cache"
  until_second "$limit" bench state "${large[@]}" -dev "$device" -ngl all -d "${DEPTH:-512}" --fragmented -r 2 ||
    failures+=("$device: state")
done

if grep -q 'failed its check' "$scratch/errors"; then failures+=("a fast kernel was replaced by a slower one"); fi
heading "${#failures[@]} failed"
[ ${#failures[@]} = 0 ] || { printf '%s\n' "${failures[@]}"; exit 1; }
