#!/usr/bin/env bash
# Fills a folder with all that the GPU checks need on a machine without network or Rust.
set -euo pipefail
kit=$(realpath -m "${1:?usage: tools/gpu/kit.sh FOLDER}")
cd "$(dirname "$0")/../.."
mkdir -p "$kit"

cargo build --release --package hone --package hone-cuda --package hone-wgpu \
    --message-format json-render-diagnostics --bin hone --test cuda --test wgpu \
    --example agreement --example profile --example wgpu_profile |
    sed -n 's/.*"executable":"\([^"]*\)".*/\1/p' |
    while read -r program; do
        name=$(basename "$program")
        strip -o "$kit/${name%%-*}" "$program"
    done
# Scripts and tests look for these as they would in the project.
cp --recursive --parents tools crates/hone-testkit/oracles "$kit"
python3 -m pip download --quiet --no-deps --dest "$kit" "$(grep ^gguf tools/synth/requirements.txt)"
du --summarize --human-readable "$kit"
