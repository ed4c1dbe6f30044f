#!/usr/bin/env bash
# Builds a .dmg of hone.app and a tarball of hone for this Mac's architecture, in target/packages.
# Both are signed ad hoc.
set -euo pipefail
cd "$(dirname "$0")/../.."
export MACOSX_DEPLOYMENT_TARGET=13.0
version=$(cargo pkgid hone | sed 's/.*[#@]//')
out=target/packages
name=hone-$version-macos-$(uname -m)
contents=$out/disk/hone.app/Contents

cargo build --release --locked --package hone --features desktop
rm -rf $out
mkdir -p $contents/{MacOS,Resources}
cp target/release/{hone,hone-desktop} $contents/MacOS
cp LICENSE $contents/Resources
sips -s format icns crates/hone/desktop/icon.png --out $contents/Resources/hone.icns >/dev/null
sed "s/@VERSION@/$version/" packaging/macos/Info.plist >$contents/Info.plist
codesign --force --sign - $contents/MacOS/hone
codesign --force --sign - $out/disk/hone.app
ln -s /Applications $out/disk/Applications
cp packaging/removal.txt "$out/disk/Before removing hone.txt"
hdiutil create -volname hone -srcfolder $out/disk -format UDZO "$out/$name.dmg"

packaging/layout.sh target/release/hone "$out/$name"
codesign --force --sign - "$out/$name/bin/hone"
tar --no-mac-metadata --no-xattrs --uid 0 --gid 0 -C $out -czf "$out/$name.tar.gz" "$name"
rm -r $out/disk "${out:?}/$name"
