#!/usr/bin/env bash
# Runs the AVX-512 kernels on a Skylake-X emulated by Bochs, for machines that have only AVX2.
#
#   scripts/avx512-emulated.sh [--conformance TEST_BINARY] [--llamero BINARY MODEL.gguf...]
#
# --conformance  The llamero-cpu test of that name (`cargo test -p llamero-cpu --no-run`) must pass on AVX-512.
# --llamero      Each model's logits must be the same bytes with AVX-512 in the guest as with AVX2 on this machine.
#
# TOKENS (19) is the length of the prompt. Reaching both the direct and the unpacked matmul kernels takes three whole
# tiles and a rest, and a tile has 4 or 6 tokens. TIME_LIMIT (3600) is the seconds that one check may take.
# Needs x86-64 Linux with apt and Debian's archive keyring, but not root. It says nothing about speed.
set -euo pipefail

tokens=${TOKENS:-19}
time_limit=${TIME_LIMIT:-3600}
mirror=${DEBIAN_MIRROR:-http://deb.debian.org/debian}
tools=${XDG_CACHE_HOME:-$HOME/.cache}/llamero-avx512-emulated/trixie
libraries=$tools/usr/lib/x86_64-linux-gnu
loader=("$libraries/ld-linux-x86-64.so.2" --library-path "$libraries")

die() {
    echo "avx512-emulated: $*" >&2
    exit 1
}

# Unpacks Debian 13's packages into $tools, with a private apt state. Debian 12's Bochs 2.7 will not do: its
# VCVTPS2PH rounds some ties away from even, which changes the logits on any instruction set.
fetch_tools() {
    [[ -d $tools ]] && return
    local state=$work/apt kernel package
    local apt=(-o "Dir::Etc::SourceList=$state/sources.list" -o "Dir::Etc::SourceParts=$state/none"
        -o "Dir::State::Lists=$state/lists" -o "Dir::State::status=$state/status" -o "Dir::Cache=$state"
        -o Debug::NoLocking=1 -o "APT::Sandbox::User=$(id -un)" -qq)
    mkdir -p "$state"/{lists/partial,archives/partial,none} "${tools%/*}"
    : >"$state/status"
    echo "deb [signed-by=/usr/share/keyrings/debian-archive-keyring.gpg] $mirror trixie main" >"$state/sources.list"
    apt-get "${apt[@]}" update --error-on=any
    apt-get "${apt[@]}" install --download-only --no-install-recommends bochs bochs-term bochsbios vgabios xorriso
    kernel=$(apt-cache "${apt[@]}" depends linux-image-cloud-amd64 | awk '/Depends: linux-image/ { print $2 }')
    (cd "$state/archives" && apt-get "${apt[@]}" download "$kernel" busybox-static isolinux syslinux-common)
    rm -rf "$tools.partial"
    for package in "$state"/archives/*.deb; do dpkg -x "$package" "$tools.partial"; done
    mv "$tools.partial" "$tools"
}

# Starts a root file system that holds the program $1 as /program, with this machine's libraries.
new_root() {
    rm -rf "$root"
    mkdir -p "$root"/{bin,dev,proc,sys,tmp}
    cp "$tools/usr/bin/busybox" "$root/bin/"
    cp "$1" "$root/program"
    ldd "$1" | grep -o '/[^ ]*' | xargs cp -L --parents -t "$root"
}

# Boots that file system and runs the shell command $1, which must succeed. Its output goes to $work/output.
run_in_guest() {
    cat >"$root/init" <<INIT
#!/bin/busybox sh
/bin/busybox --install -s /bin
mount -t devtmpfs dev /dev && mount -t proc proc /proc && mount -t sysfs sys /sys
exec >/dev/ttyS0 2>&1
LLAMERO_ISA=avx512 sh -ec '$1'
echo "guest status \$?"
sleep 1 # Lets the serial line drain.
poweroff -f
INIT
    chmod +x "$root/init"

    local cd=$work/cd
    mkdir -p "$cd"
    cp "$tools"/boot/vmlinuz-* "$cd/vmlinuz"
    cp "$tools"/usr/lib/{ISOLINUX/isolinux.bin,syslinux/modules/bios/ldlinux.c32} "$cd"
    (cd "$root" && find . | bin/busybox cpio -o -H newc -R 0:0) >"$cd/initrd"
    # The options after `quiet` only save emulated instructions.
    cat >"$cd/isolinux.cfg" <<CFG
default vmlinuz initrd=initrd console=ttyS0,115200 quiet mitigations=off nokaslr \
cryptomgr.notests init_on_alloc=0 rootfstype=ramfs
CFG
    "${loader[@]}" "$tools/usr/bin/xorriso" -as mkisofs -o "$work/boot.iso" -b isolinux.bin -no-emul-boot \
        -boot-load-size 4 -boot-info-table "$cd" 2>"$work/xorriso.log" || die "$(cat "$work/xorriso.log")"

    # The files are in memory twice while the kernel unpacks them, and later once more as packed weights.
    local megabytes=$((2 * $(du -m "$cd/initrd" | cut -f1) + 384))
    ((megabytes <= 2048)) || die "the guest would need $megabytes MB, and Bochs has at most 2048"
    cat >"$work/bochsrc" <<RC
cpu: model=corei7_skylake_x, ips=200000000, reset_on_triple_fault=0
memory: guest=$megabytes, host=$megabytes
clock: sync=none
romimage: file=$tools/usr/share/bochs/BIOS-bochs-latest, options=fastboot
vgaromimage: file=$tools/usr/share/vgabios/vgabios.bin
display_library: term
sound: driver=dummy
speaker: enabled=0
ata0-master: type=cdrom, path=$work/boot.iso, status=inserted
boot: cdrom
com1: enabled=1, mode=file, dev=$work/serial
log: /dev/null
panic: action=fatal
RC
    # Bochs ends with a failure status even after an orderly power-off, so only the serial line counts.
    : >"$work/serial"
    TERM=vt100 LTDL_LIBRARY_PATH=$libraries/bochs/plugins timeout --foreground -s KILL "$time_limit" \
        "${loader[@]}" "$tools/usr/bin/bochs-bin" -q -f "$work/bochsrc" </dev/null >"$work/screen" 2>&1 || true
    tr -d '\r' <"$work/serial" >"$work/output"
    grep -qx 'guest status 0' "$work/output" && return
    tail -n 40 "$work/screen" "$work/output" | cat -v >&2
    die "the guest failed, or took more than $time_limit seconds"
}

check_conformance() {
    new_root "$conformance"
    run_in_guest '/program --nocapture'
    # The test passes on whatever the processor has, so make sure that AVX-512 was among it.
    grep -E 'avx512, [0-9]+ threads: [1-9][0-9]* passed' "$work/output" || die "the suite did not run on AVX-512"
}

check_logits() {
    local options=(logits -t 1 -c $((tokens + 1))) expected actual
    new_root "$llamero"
    cp "$1" "$root/model.gguf"
    seq 100 7 $((100 + 7 * (tokens - 1))) >"$root/ids"
    LLAMERO_ISA=avx2 "$root/program" "${options[@]}" -m "$1" --ids "$root/ids" -o "$work/native.npy"
    expected=$(sha256sum <"$work/native.npy")
    run_in_guest "/program ${options[*]} -m /model.gguf --ids /ids -o /guest.npy; sha256sum </guest.npy"
    actual=$(grep -Ex '[0-9a-f]{64}  -' "$work/output") || die "the guest printed no checksum"
    [[ $actual == "$expected" ]] || die "$1: AVX-512 gave ${actual%% *}, and AVX2 ${expected%% *}"
    echo "${1##*/}: the same logits for $tokens tokens, SHA-256 ${actual%% *}"
}

conformance='' llamero='' models=()
while (($#)); do
    case $1 in
        --conformance) conformance=${2:?--conformance needs a path} && shift ;;
        --llamero) llamero=${2:?--llamero needs a path} && shift ;;
        -*) die "unknown option $1" ;;
        *) models+=("$1") ;;
    esac
    shift
done
[[ $conformance || $llamero ]] || die "usage: $0 [--conformance TEST_BINARY] [--llamero BINARY MODEL.gguf...]"
[[ ${llamero:+given} == "${models[0]:+given}" ]] || die "--llamero and models go together"
[[ $tokens =~ ^[1-9][0-9]*$ ]] || die "TOKENS is a positive number, not $tokens"
for file in ${conformance:+"$conformance"} ${llamero:+"$llamero"} "${models[@]}"; do
    [[ -f $file ]] || die "$file is not a file"
done

work=$(mktemp -d)
root=$work/root
trap 'rm -rf "$work"' EXIT
fetch_tools
for model in "${models[@]}"; do check_logits "$model"; done
if [[ $conformance ]]; then check_conformance; fi
