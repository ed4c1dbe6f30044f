#!/usr/bin/env bash
# Runs a command with an emulated NVIDIA card in place of the driver and NVRTC, and with lavapipe in
# that card's memory as Vulkan. Needs g++, libvulkan-dev and mesa-vulkan-drivers on x86-64 Linux.
set -euo pipefail
project=$(realpath "$(dirname "$0")/../..")
export HONE_EMULATOR=$project/crates/hone-cuda/emulator HONE_NVRTC=$project/target/emulator
export HONE_HOME=$HONE_NVRTC/home LD_LIBRARY_PATH=$HONE_NVRTC
export VK_DRIVER_FILES=$HONE_NVRTC/vulkan.json
driver=$HONE_NVRTC/libcuda.so.1 vulkan=$project/crates/hone-wgpu/emulator

if [ ! -e "$driver" ] || [ -n "$(find "$HONE_EMULATOR" "$vulkan" -type f -newer "$driver")" ]; then
    rm -rf "$HONE_HOME"
    mkdir -p "$HONE_NVRTC/kernels"
    g++ -std=c++20 -Wall -Werror -shared -fPIC -Wl,-Bsymbolic-functions \
        "$vulkan/driver.cpp" "$HONE_EMULATOR/card_memory.cpp" -o "$HONE_NVRTC/vulkan.so"
    echo '{"file_format_version": "1.0.0", "ICD": {"library_path": "./vulkan.so", "api_version": "1.3.0"}}' \
        >"$VK_DRIVER_FILES"
    g++ -std=c++20 -O3 -march=x86-64-v3 -mno-red-zone -Wall -Werror -shared -fPIC \
        -Wl,-soname,libcuda.so.1,-Bsymbolic-functions "$HONE_EMULATOR"/*.cpp -o "$driver"
    ln -sf libcuda.so.1 "$HONE_NVRTC/libnvrtc.so.12"
fi
exec "${@:?usage: tools/gpu/emulate.sh COMMAND...}"
