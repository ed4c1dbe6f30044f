#!/usr/bin/env bash
# Builds a tarball, a .deb and an .rpm of the server, and the same of the desktop app, for this
# machine's architecture. They land in target/packages.
#
#   packaging/linux/build.sh [--server]     --server leaves the desktop app out
#
# Needs binutils, dpkg-dev and rpm, and for the desktop app libwebkit2gtk-4.1-dev. Debian 12 has
# them all, and a glibc that is old enough.
set -euo pipefail
cd "$(dirname "$0")/../.."
umask 022
here=packaging/linux
glibc=2.34
target=$(realpath -m "${CARGO_TARGET_DIR:-target}")
out=$target/packages
work=$out/work
version=$(cargo pkgid hone | sed 's/.*[#@]//')

fail() { printf 'error: %s\nhint: %s\n' "$1" "$2" >&2; exit 1; }

case ${1:-} in
  "") features=(--features desktop) ;;
  --server) features=() ;;
  *) fail "unknown argument $1" "the only one is --server" ;;
esac
for tool in objdump dpkg-shlibdeps rpmbuild; do
  command -v $tool >/dev/null || fail "$tool is missing" "install binutils, dpkg-dev and rpm"
done

# on_removal FILE ARGUMENT: a script that prints FILE if it is given ARGUMENT, as it is on removal
# but not on an upgrade. It runs as root, so it cannot itself disconnect each user's agents.
on_removal() {
  cat <<SCRIPT
#!/bin/sh
[ "\$1" != $2 ] || cat <<'TEXT'
$(cat "$1")
TEXT
SCRIPT
}

# package NAME SUMMARY DEB_FIELDS RPM_FIELDS [REMOVAL_NOTICE]: packs what lies under $work/NAME/usr.
package() {
  local name=$1 summary=$2 notice=${5:-} root=$work/$1
  install -Dm644 LICENSE "$root/usr/share/doc/$name/copyright"
  cat >"$root.spec" <<SPEC
Name: $name
Version: $version
Release: 1
Summary: $summary
License: Apache-2.0
$4
%description
$summary.
%install
cp -a "$root/usr" %{buildroot}
$([ -z "$notice" ] || { echo %postun; on_removal "$notice" 0; })
%files
$(find "$root/usr/share/doc" -mindepth 1 -type d -printf '%%dir /usr/share/doc/%P\n')
$(find "$root" -type f -printf '/%P\n')
SPEC
  rpmbuild --quiet -bb --define "_topdir $work/rpm" --define "_rpmdir $out" \
    --define "_rpmfilename %%{NAME}-%%{VERSION}-%%{RELEASE}.%%{ARCH}.rpm" \
    --define "_binary_payload w6.xzdio" --define "_build_id_links none" \
    --define "__os_install_post %{nil}" "$root.spec"
  install -Dm644 /dev/stdin "$root/DEBIAN/control" <<CONTROL
Package: $name
Version: $version
Architecture: $(dpkg --print-architecture)
Maintainer: The hone project
Section: devel
Priority: optional
Installed-Size: $(du -sk "$root" | cut -f1)
$3
Description: $summary
CONTROL
  [ -z "$notice" ] || on_removal "$notice" remove | install -m755 /dev/stdin "$root/DEBIAN/postrm"
  dpkg-deb --root-owner-group --build "$root" "$out" >/dev/null
}

# tarball NAME PACKAGE...: one folder, laid out like /usr/local.
tarball() {
  local folder name
  folder=$1-$version-linux-$(uname -m)
  mkdir "$work/$folder"
  for name in "${@:2}"; do cp -a "$work/$name/usr/." "$work/$folder"; done
  # Where the program will lie is not known, so systemd looks for it.
  sed -i 's|=/usr/bin/|=|' "$work/$folder/lib/systemd/user/hone.service"
  tar --owner=0 --group=0 -C "$work" -czf "$out/$folder.tar.gz" "$folder"
}

# The packages that hold the libraries which a program links.
libraries() {
  install -Dm644 /dev/null "$work/debian/control"
  (cd "$work" && dpkg-shlibdeps -O "$1" 2>/dev/null) | sed 's/^shlibs:Depends=//'
}

cargo build --release --locked --package hone "${features[@]}"
rm -rf "$out"

usr=$work/hone/usr
packaging/layout.sh "$target/release/hone" "$usr"
strip "$usr/bin/hone"
needed=$(objdump -p "$usr/bin/hone" | grep -o 'GLIBC_[0-9.]*' | sort -V | tail -1)
[ "$(printf '%s\n' "$needed" "GLIBC_$glibc" | sort -V | tail -1)" = "GLIBC_$glibc" ] ||
  fail "hone needs $needed, but must run on glibc $glibc" "build on Debian 12"
install -Dm644 $here/hone.service "$usr/lib/systemd/user/hone.service"
package hone "Runs open-weight language models for coding agents" \
  "Depends: $(libraries "$usr/bin/hone"), ca-certificates" "Requires: ca-certificates" \
  packaging/removal.txt
tarball hone hone

if [ ${#features[@]} -gt 0 ]; then
  usr=$work/hone-desktop/usr
  install -Ds "$target/release/hone-desktop" "$usr/bin/hone-desktop"
  install -Dm644 -t "$usr/share/applications" $here/hone-desktop.desktop
  install -Dm644 crates/hone-app/src/assets/icon.svg "$usr/share/icons/hicolor/scalable/apps/hone.svg"
  package hone-desktop "The window and tray icon of hone" \
    "Depends: hone (= $version), $(libraries "$usr/bin/hone-desktop")
Recommends: libayatana-appindicator3-1, xdg-utils" \
    "Requires: hone = $version-1
Recommends: libayatana-appindicator3.so.1()(64bit), xdg-utils"
  tarball hone-desktop hone hone-desktop
fi

rm -r "$work"
cd "$out" && sha256sum -- *
