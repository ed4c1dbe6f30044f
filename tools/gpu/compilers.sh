#!/usr/bin/env bash
# Puts the kernels through the compilers of GPUs that are not here, and looks for spills.
#
#   tools/gpu/compilers.sh         the commonest kernels, for one GPU of each maker
#   tools/gpu/compilers.sh all     those of every model, tuner setting and GPU, which takes hours
#
# Needs Debian 12 on x86-64 with clang-19 and mesa-vulkan-drivers, Python and micromamba. The rest
# is installed under target/ci.
set -euo pipefail
cd "$(dirname "$0")/../.."
tools=$PWD/target/ci/compilers

# From 25.0 on, Mesa knows RDNA 4. From 26 on, it no longer compiles without a card.
install_mesa() {
  mkdir -p "$tools/apt/lists/partial"
  cd "$tools/apt"
  # shellcheck disable=SC2016 # It is apt's own syntax.
  mirror=$(apt-get indextargets --no-release-info --format '$(REPO_URI)' 'Release: bookworm' | sed -n 1p)
  echo "deb [signed-by=/usr/share/keyrings/debian-archive-keyring.gpg]" \
    "$mirror bookworm-backports main" >sources.list
  apt=(apt-get -qq -o "Dir::Etc::SourceList=$PWD/sources.list" -o Dir::Etc::SourceParts=-
    -o "Dir::State::Lists=$PWD/lists" -o "Dir::Cache=$PWD" -o "APT::Sandbox::User=$(id -un)")
  "${apt[@]}" update
  "${apt[@]}" -t bookworm-backports download mesa-vulkan-drivers libdrm2 libdrm-amdgpu1
  for package in ./*.deb; do dpkg --extract "$package" "$tools/mesa"; done
}

if [ ! -e "$tools/installed" ]; then
  rm -rf "$tools"
  (install_mesa)
  micromamba create -q -y -p "$tools/conda" -c conda-forge spirv-tools=2026.4 mesa-lavapipe=26.2.3
  python3 -m pip install --quiet --target "$tools/python" \
    nvidia-cuda-nvrtc-cu12==12.9.86 nvidia-cuda-nvdisasm==13.5.37
  mkdir "$tools/bin"
  ln -s "$tools/conda/bin/spirv-val" "$tools/python/nvidia/cu13/bin/nvdisasm" "$tools/bin"
  touch "$tools/installed"
fi
export PATH=$tools/bin:$PATH HONE_NVRTC=$tools/python/nvidia/cuda_nvrtc/lib XDG_RUNTIME_DIR=$tools

skipped=(--skip thorough --skip every_candidate) radeons=(navi31)
[ "${1-}" != all ] || { skipped=() radeons=(navi21 navi31 gfx1201); }
run() { cargo test --workspace --test "$1" -- --ignored "${skipped[@]}" "${@:2}"; }

run wgpu metal:: spirv::
for chip in "${radeons[@]}"; do
  LD_LIBRARY_PATH=$tools/mesa/usr/lib/x86_64-linux-gnu RADV_FORCE_FAMILY=$chip \
    VK_DRIVER_FILES=$tools/mesa/usr/share/vulkan/icd.d/radeon_icd.json run wgpu radeon::
done
run cuda compiling::

# Unlike Debian's, this software device has cooperative matrices.
[ "${1-}" != all ] ||
  GALLIVM_PERF=nopt VK_DRIVER_FILES=$tools/conda/share/vulkan/icd.d/lvp_icd.x86_64.json \
    run wgpu emulated:: fallbacks:: go_without_matrices
