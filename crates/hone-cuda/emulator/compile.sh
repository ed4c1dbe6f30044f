#!/usr/bin/env bash
# Builds the program in a folder as a shared library, unless that was done before, and prints its path.
set -euo pipefail
cd "$1"
cp "$HONE_EMULATOR"/{ptx.cuh,bulk_copy.cuh,hopper.cuh,language.h} .
g++ -std=c++17 -E -P @settings program.cpp >whole.ii
library=$HONE_NVRTC/kernels/$(sha1sum <whole.ii | cut -c-40).so
if [ ! -e "$library" ]; then
    grep -Pzo 'static_assert\([^;]*, "kernel"\);\s*static void\s*\w+' whole.ii |
        sed -zE 's/static_assert\((.*), "kernel".*\s(\w+)$/Entry entry_\2 = entry<\2>(\1, \2);/' |
        tr '\0' '\n' >entries
    # A misaligned access faults on a card, and so it does here.
    cat whole.ii entries | g++ -x c++ -std=c++17 -Og -w -pipe -shared -fPIC -nostdlib -march=x86-64-v3 \
        -fno-strict-aliasing -fno-exceptions -fno-gnu-unique -fvisibility-inlines-hidden \
        -fsanitize=alignment -fsanitize-undefined-trap-on-error - -x none \
        "$HONE_NVRTC/libcuda.so.1" -o "$library.$$"
    mv "$library.$$" "$library"
fi
printf %s "$library"
