#!/usr/bin/env bash
# Lays out the program with its docs and completions, as under /usr/local. Every package for Linux
# and macOS starts from this.
#
#   packaging/layout.sh PROGRAM FOLDER
set -euo pipefail
root=$(dirname "$0")/..
program=$1 folder=$2

mkdir -p "$folder/bin" "$folder/share/doc/hone"
install -m755 "$program" "$folder/bin/hone"
cp -R "$root"/{LICENSE,README.md,ARCHITECTURE.md,docs,packaging/removal.txt} "$folder/share/doc/hone"
for pair in bash:bash-completion/completions/hone fish:fish/vendor_completions.d/hone.fish \
  zsh:zsh/site-functions/_hone zsh:zsh/vendor-completions/_hone; do
  file=$folder/share/${pair#*:}
  mkdir -p "$(dirname "$file")"
  "$program" completions "${pair%%:*}" >"$file"
done
