#!/usr/bin/env bash
# Runs a Cargo command for another system, with the oldest Rust that the project supports.
#
#   tools/cross/cargo.sh TARGET COMMAND [ARGUMENT...]
#
# Needs micromamba or rustup. To link and run for ARM64 Linux, it also needs Debian's
# gcc-aarch64-linux-gnu, libc6-dev-arm64-cross and qemu-user-static. wine.sh does so for Windows.
set -euo pipefail
target=${1:?name a target, such as aarch64-unknown-linux-gnu} command=${2:?name a Cargo command}
project=$(realpath "$(dirname "$0")/../..")
rust=1.94.0

if command -v micromamba >/dev/null; then
  toolchain=$project/target/ci/rust
  verb=create
  [ ! -d "$toolchain/conda-meta" ] || verb=install
  cargo=(env "PATH=$toolchain/bin:$PATH" cargo)
  package=rust-std-$target folder=$target
  if [ "$target" = x86_64-pc-windows-gnu ]; then
    # conda-forge has no standard library for this target, so Cargo builds one.
    package=rust-src folder=src
    cargo=(env RUSTC_BOOTSTRAP=1 "${cargo[@]}" -Zbuild-std)
  fi
  [ -d "$toolchain/lib/rustlib/$folder" ] ||
    micromamba $verb -q -y -p "$toolchain" -c conda-forge rust=$rust "$package=$rust" >&2
else
  rustup toolchain install $rust --profile minimal --component clippy --target "$target" >&2
  cargo=(cargo "+$rust")
fi

export CARGO_TARGET_AARCH64_UNKNOWN_LINUX_GNU_LINKER=aarch64-linux-gnu-gcc
export CARGO_TARGET_AARCH64_UNKNOWN_LINUX_GNU_RUNNER="qemu-aarch64-static -cpu max -L /usr/aarch64-linux-gnu"
exec "${cargo[@]}" "$command" --target "$target" --target-dir "$project/target/cross" "${@:3}"
