#!/usr/bin/env bash
# Runs a command with an emulated NVIDIA card in place of the driver and NVRTC. Needs g++ on x86-64 Linux.
set -euo pipefail
project=$(realpath "$(dirname "$0")/../..")
export HONE_EMULATOR=$project/crates/hone-cuda/emulator HONE_NVRTC=$project/target/emulator
export HONE_HOME=$HONE_NVRTC/home LD_LIBRARY_PATH=$HONE_NVRTC
driver=$HONE_NVRTC/libcuda.so.1

if [ ! -e "$driver" ] || [ -n "$(find "$HONE_EMULATOR" -type f -newer "$driver")" ]; then
    rm -rf "$HONE_HOME"
    mkdir -p "$HONE_NVRTC/kernels"
    g++ -std=c++20 -O3 -march=x86-64-v3 -mno-red-zone -Wall -Werror -shared -fPIC \
        -Wl,-soname,libcuda.so.1,-Bsymbolic-functions "$HONE_EMULATOR"/*.cpp -o "$driver"
    ln -sf libcuda.so.1 "$HONE_NVRTC/libnvrtc.so.12"
fi
exec "${@:?usage: tools/gpu/emulate.sh COMMAND...}"
