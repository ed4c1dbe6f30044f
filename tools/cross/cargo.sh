#!/usr/bin/env bash
# Runs a Cargo command for another system, with the oldest Rust that the project supports.
#
#   tools/cross/cargo.sh TARGET COMMAND [ARGUMENT...]
#
# Needs micromamba or rustup. To link and run for ARM64 Linux, it also needs Debian's
# gcc-aarch64-linux-gnu, libc6-dev-arm64-cross and qemu-user-static.
set -euo pipefail
target=${1:?name a target, such as aarch64-unknown-linux-gnu} command=${2:?name a Cargo command}
project=$(realpath "$(dirname "$0")/../..")
rust=1.94.0

if command -v micromamba >/dev/null; then
  toolchain=$project/target/ci/rust
  verb=create
  [ ! -d "$toolchain/conda-meta" ] || verb=install
  [ -d "$toolchain/lib/rustlib/$target" ] ||
    micromamba $verb -q -y -p "$toolchain" -c conda-forge rust=$rust "rust-std-$target=$rust" >&2
  cargo=(env "PATH=$toolchain/bin:$PATH" cargo)
else
  rustup toolchain install $rust --profile minimal --component clippy --target "$target" >&2
  cargo=(cargo "+$rust")
fi

export CARGO_TARGET_AARCH64_UNKNOWN_LINUX_GNU_LINKER=aarch64-linux-gnu-gcc
export CARGO_TARGET_AARCH64_UNKNOWN_LINUX_GNU_RUNNER="qemu-aarch64-static -cpu max -L /usr/aarch64-linux-gnu"
exec "${cargo[@]}" "$command" --target "$target" --target-dir "$project/target/cross" "${@:3}"
