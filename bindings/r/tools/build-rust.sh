#!/bin/sh
# Leaves the Rust library in libllamero_r.a. Makevars runs it in src/:  build-rust.sh [TARGET]
set -eu
if [ -n "${LLAMERO_R_ARCHIVE:-}" ]; then
  ln -sf "$LLAMERO_R_ARCHIVE" libllamero_r.a
  exit
fi

PATH=$PATH:$HOME/.cargo/bin
command -v cargo >/dev/null || { echo "llamero needs Rust 1.94 or later, but cargo is not on the PATH" >&2; exit 1; }
rustc --version

# In a tarball, `cleanup` has moved the crate into the workspace that travels with it.
crate=rust
[ -d $crate ] || crate=../tools/workspace/bindings/r/src/rust
# R CMD check allows a package two cores.
if [ -n "${_R_CHECK_PACKAGE_NAME_:-}${_R_CHECK_LIMIT_CORES_:-}${_R_SHLIB_BUILD_OBJECTS_SYMBOL_TABLES_:-}" ]; then
  export CARGO_BUILD_JOBS=2
fi
built=${CARGO_TARGET_DIR:-$PWD/target}
cargo build --release --locked --lib --manifest-path $crate/Cargo.toml --target-dir "$built" ${1:+--target "$1"}
rm -f libllamero_r.a
cp "$built/${1:-.}/release/libllamero_r.a" .
