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

# package NAME SUMMARY DEB_FIELDS RPM_FIELDS: packs what lies under $work/NAME/usr.
package() {
  local name=$1 summary=$2 root=$work/$1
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
%files
%dir /usr/share/doc/$name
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
install -Ds "$target/release/hone" "$usr/bin/hone"
needed=$(objdump -p "$usr/bin/hone" | grep -o 'GLIBC_[0-9.]*' | sort -V | tail -1)
[ "$(printf '%s\n' "$needed" "GLIBC_$glibc" | sort -V | tail -1)" = "GLIBC_$glibc" ] ||
  fail "hone needs $needed, but must run on glibc $glibc" "build on Debian 12"
install -Dm644 $here/hone.service "$usr/lib/systemd/user/hone.service"
install -Dm644 -t "$usr/share/doc/hone" README.md ARCHITECTURE.md
install -Dm644 -t "$usr/share/doc/hone/docs" docs/*.*
for pair in bash:bash-completion/completions/hone fish:fish/vendor_completions.d/hone.fish \
  zsh:zsh/site-functions/_hone zsh:zsh/vendor-completions/_hone; do
  "$usr/bin/hone" completions "${pair%%:*}" | install -Dm644 /dev/stdin "$usr/share/${pair#*:}"
done
package hone "Runs open-weight language models for coding agents" \
  "Depends: $(libraries "$usr/bin/hone"), ca-certificates" "Requires: ca-certificates"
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
