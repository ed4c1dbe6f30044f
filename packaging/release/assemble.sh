#!/usr/bin/env bash
# Makes a folder of packages a release: adds install.sh, Dockerfile, hone.rb and SHA256SUMS, and
# prints the release notes. This is the only way that the repository's address gets into a file.
#
#   packaging/release/assemble.sh FOLDER REPOSITORY_URL TAG
set -euo pipefail
fail() { printf 'error: %s\nhint: %s\n' "$1" "$2" >&2; exit 1; }
[ $# = 3 ] || fail "three arguments are needed" "assemble.sh FOLDER REPOSITORY_URL TAG"
here=$(cd "$(dirname "$0")" && pwd)
cd "$1"
repository=${2%/} version=${3#v}
# These go into scripts unquoted.
[[ $repository$3 =~ ^https?://[A-Za-z0-9._:/+-]+$ && $3 = v* ]] ||
  fail "$repository or $3 is not a plain address and tag" "a tag looks like v0.1.0"

edits=(-e "s|@REPOSITORY@|$repository|g" -e "s|@RELEASE@|$repository/releases/download/$3|g"
  -e "s|@VERSION@|$version|g")
checksums=()
for platform in linux-aarch64 linux-x86_64 macos-arm64 macos-x86_64; do
  tarball=hone-$version-$platform.tar.gz
  [ -f "$tarball" ] || fail "$1 has no $tarball" "the tag must be the version in Cargo.toml"
  line=$(shasum -a 256 "$tarball")
  checksums+=("$line")
  edits+=(-e "s|@SHA256_$platform@|${line%% *}|")
done

# expand NAME TEXT: puts TEXT in the place of the line @NAME@, with that line's indentation.
expand() {
  TEXT=$2 awk -v mark="@$1@" '
    $1 != mark { print; next }
    {
      indent = substr($0, 1, index($0, mark) - 1)
      count = split(ENVIRON["TEXT"], lines, "\n")
      for (i = 1; i <= count; i++) print (lines[i] == "" ? "" : indent lines[i])
    }'
}

fill() {
  sed "${edits[@]}" | expand REMOVAL "$(cat "$here/../removal.txt")" |
    expand CHECKSUMS "$(printf '%s\n' "${checksums[@]}")"
}

fill <"$here/install.sh" >install.sh
edits+=(-e "s|@SCRIPT_SHA256@|$(shasum -a 256 install.sh | cut -d ' ' -f 1)|")
fill <"$here/Dockerfile" >Dockerfile
fill <"$here/hone.rb" >hone.rb
rm -f SHA256SUMS
sums=$(shasum -a 256 -- *)
echo "$sums" >SHA256SUMS
fill <"$here/notes.md"
