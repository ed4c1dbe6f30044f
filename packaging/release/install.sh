#!/bin/sh
# Installs, upgrades or removes hone @VERSION@, on Linux or macOS. It needs no root.
set -eu

version='@VERSION@'
release='@RELEASE@'
checksums='
@CHECKSUMS@
'
completions='share/bash-completion/completions/hone share/fish/vendor_completions.d/hone.fish
  share/zsh/site-functions/_hone'

usage() {
  cat <<TEXT
Usage: sh install.sh [--prefix FOLDER] [--from URL] [--uninstall]

  --prefix FOLDER  Where bin/hone goes [default: ~/.local]
  --from URL       A mirror of the release's files [default: $release]
  --uninstall      Disconnect your agents, and remove the service and hone. Models stay
TEXT
}

removal_notice() {
  cat >&2 <<'TEXT'
@REMOVAL@
TEXT
}

note() { printf '%s\n' "$@" >&2; }
fail() { note "error: $1" "hint: $2"; exit 1; }
has() { command -v "$1" >/dev/null; }

platform() {
  case $(uname -s) in
    Linux) echo "linux-$(uname -m)" ;;
    # Under Rosetta, uname says x86_64.
    Darwin) [ "$(/usr/sbin/sysctl -in hw.optional.arm64)" = 1 ] && echo macos-arm64 || echo macos-x86_64 ;;
    *) uname -s ;;
  esac
}

# download URL FILE
download() {
  if has curl; then
    curl --fail --silent --show-error --location --connect-timeout 30 --speed-time 60 --output "$2" "$1"
  elif has wget; then
    wget -q -T 60 -O "$2" "$1"
  else
    fail "neither curl nor wget is installed" "install one of them"
  fi
}

sha256() {
  if has sha256sum; then sha256sum; else shasum -a 256; fi <"$1" | cut -d ' ' -f 1
}

install_hone() {
  name=hone-$version-$(platform)
  expected=$(echo "$checksums" | awk -v file="$name.tar.gz" '$2 == file { print $1 }')
  [ -n "$expected" ] || fail "hone $version is not built for $(platform)" "build it from source"
  # On the prefix's file system, so that `mv` is a rename.
  { mkdir -p "$prefix/bin" && work=$(mktemp -d "$prefix/bin/.hone.XXXXXX"); } ||
    fail "cannot write to $prefix/bin" "choose a folder of your own with --prefix"
  trap 'rm -rf "$work"' EXIT
  trap 'exit 1' HUP INT TERM

  note "Downloading $release/$name.tar.gz"
  download "$release/$name.tar.gz" "$work/archive" ||
    fail "the download failed" "check the network, and run this again"
  actual=$(sha256 "$work/archive")
  [ "$actual" = "$expected" ] ||
    fail "the download is damaged: its SHA-256 is $actual, not $expected" \
      "nothing was changed; run this again"
  tar -xzf "$work/archive" -C "$work"
  "$work/$name/bin/hone" --version >/dev/null ||
    fail "hone $version does not run here" "it needs glibc 2.34 or macOS 13; else build it from source"

  for file in $completions; do
    mkdir -p "$(dirname "$prefix/$file")"
    mv -f "$work/$name/$file" "$prefix/$file"
  done
  next='Start a coding agent with: hone launch AGENT'
  [ ! -e "$program" ] || next='Restart a running server, for instance with: hone service restart'
  # A running server keeps the old file, which a copy would overwrite.
  mv -f "$work/$name/bin/hone" "$program"
  note "Installed hone $version as $program"
  check_path
  note "$next"
}

check_path() {
  case :$PATH: in
    *:"$prefix/bin":*)
      found=$(command -v hone)
      [ "$found" = "$program" ] || note "warning: $found comes first on your PATH"
      ;;
    *) note "Your PATH lacks it, so add this to your shell's profile:" \
      "  export PATH=\"$prefix/bin:\$PATH\"" ;;
  esac
}

uninstall_hone() {
  if [ ! -e "$program" ]; then
    removal_notice
    fail "there is no $program" "name the folder that it was installed in with --prefix"
  fi
  # Only hone can undo these, so it stays if they fail.
  if ! "$program" disconnect --all || ! "$program" service uninstall; then
    removal_notice
    fail "hone was not removed" "fix the error above and run this again, or delete $program yourself"
  fi
  for file in bin/hone $completions; do rm -f "$prefix/$file"; done
  note "Removed $program. Your models and settings stay in ${HONE_HOME:-~/.hone}."
  # Only this user's agents were disconnected, which under sudo means root's.
  if [ -n "${SUDO_USER:-}" ] || [ "$prefix" != "$HOME/.local" ]; then
    note "Other users of this program still have to disconnect their agents." ""
    removal_notice
  fi
}

main() {
  prefix=$HOME/.local
  action=install_hone
  while [ $# -gt 0 ]; do
    case $1 in
      --prefix=* | --from=*) argument=$1; shift; set -- "${argument%%=*}" "${argument#*=}" "$@"; continue ;;
      --prefix | --from)
        [ -n "${2:-}" ] || fail "$1 needs a value" "see --help"
        if [ "$1" = --prefix ]; then prefix=${2%/}; else release=${2%/}; fi
        shift
        ;;
      --uninstall) action=uninstall_hone ;;
      -h | --help) usage; exit ;;
      *) fail "unknown argument $1" "see --help" ;;
    esac
    shift
  done
  case $version in
    @*) fail "this is the template of the install script" "use the install.sh of a release" ;;
  esac
  # The shell leaves the tilde of --prefix=~/x alone.
  case $prefix in
    "" | /*) ;;
    \~ | \~/*) prefix=$HOME${prefix#?} ;;
    *) prefix=$PWD/$prefix ;;
  esac
  program=$prefix/bin/hone
  $action
}

# The braces make a script that was cut off in a pipe do nothing.
{ main "$@" </dev/null; }
