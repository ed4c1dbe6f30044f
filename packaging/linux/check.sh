#!/usr/bin/env bash
# Has each Linux package of target/packages answer a prompt, outside the checkout and with a scratch
# home. It installs and removes the .deb files, so it needs root and a system without hone.
#
#   packaging/linux/check.sh [MODEL]
set -euo pipefail
model=${1:-hf:HuggingFaceTB/SmolLM2-135M-Instruct}
[ ! -e "$model" ] || model=$(realpath "$model")
cd "$(dirname "$0")/../.."
packages=$(realpath "${CARGO_TARGET_DIR:-target}/packages")
if dpkg --status hone >/dev/null 2>&1; then
  echo "error: hone is installed, and this check would remove it" >&2
  exit 1
fi
scratch=$(mktemp -d)
trap 'dpkg --purge hone-desktop hone >/dev/null 2>&1; rm -rf "$scratch"' EXIT
cd "$scratch"
unset HONE_HOME
export HOME=$scratch

# check PREFIX: for what is installed under PREFIX.
check() {
  local answer
  answer=$("$1/bin/hone" run "$id" "What is the capital of France?" --temperature 0 --max-tokens 20)
  echo "$1: $answer"
  grep -q Paris <<<"$answer"
  [ ! -e "$1/bin/hone-desktop" ] || "$1/bin/hone-desktop" --version
  test -s "$1/lib/systemd/user/hone.service"
  test -s "$1/share/bash-completion/completions/hone"
}

apt-get install -y -qq --no-install-recommends "$packages"/*.deb >/dev/null
id=$(/usr/bin/hone pull "$model" --no-tune)
check /usr
before=$(find .hone -type f -exec sha256sum {} +)
removal=$(dpkg --purge hone-desktop hone)
grep -q "hone disconnect --all" <<<"$removal"
test ! -e /usr/bin/hone
sha256sum --check --quiet <<<"$before"

mkdir rpm
for file in "$packages"/*.rpm; do rpm2archive - <"$file" | tar -xz -C rpm; done
check rpm/usr

for file in "$packages"/*.tar.gz; do
  tar -xzf "$file"
  check "$(basename "$file" .tar.gz)"
done
