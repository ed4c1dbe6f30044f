#!/usr/bin/env bash
# Builds hone for Windows, and tries it under Wine as a user would.
#
#   tools/cross/wine.sh [CHECK...]     all of check_windows.py's by default
#
# Needs Debian on x86-64, Python 3.11 and user namespaces. Wine gets a scratch prefix and an empty
# environment, on a network that has only loopback.
set -euo pipefail
cd "$(dirname "$0")/../.."
work=$PWD/target/cross/wine
built=$PWD/target/cross/x86_64-pc-windows-gnu/debug

packages=(wine wine64 gcc-mingw-w64-x86-64-win32 iproute2 procps)
if ! dpkg --status "${packages[@]}" >/dev/null 2>&1; then
  as_root=()
  [ "$(id -u)" = 0 ] || as_root=(sudo)
  "${as_root[@]}" apt-get update -qq
  "${as_root[@]}" apt-get install -y -qq --no-install-recommends "${packages[@]}" >/dev/null
fi

model=$work/tiny.gguf
if [ ! -e "$model" ]; then
  python3 -m venv "$work/python"
  "$work/python/bin/pip" install --quiet --requirement tools/synth/requirements.txt
  "$work/python/bin/python" -B -m tools.synth.write_gguf --quant q4_k_m --context 8192 \
    tiny-qwen35moe "$model"
fi

tools/cross/cargo.sh x86_64-pc-windows-gnu build --package hone --locked
x86_64-w64-mingw32-gcc -Wall -Werror -shared tools/cross/process_prng.c \
  -o "$built/bcryptprimitives.dll"

exec unshare --map-root-user --net --pid --fork --kill-child --mount-proc \
  sh -c 'ip link set lo up && exec "$@"' sh \
  python3 -B -m tools.cross.check_windows "$built/hone.exe" "$model" "$@"
