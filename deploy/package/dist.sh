#!/usr/bin/env bash
# Builds a release: a tarball for each platform, a .deb and an .rpm for each Linux one, and checksums.
set -euo pipefail
cd "$(dirname "$0")/../.."

VERSION=$(deploy/package/version.sh)
if [ "$VERSION" = dev ]; then
	echo "this is no git checkout, so give the version: make dist VERSION=v1.0.0" >&2
	exit 1
fi
: "${PLATFORMS:=linux/amd64 linux/arm64 darwin/amd64 darwin/arm64}"
: "${DIST:=$PWD/dist}"
export VERSION CGO_ENABLED=0

work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
mkdir -p "$DIST" "$work"/{out,shared/{completions,monitoring}}
GOBIN=$work go install github.com/goreleaser/nfpm/v2/cmd/nfpm@v2.48.0
cp deploy/package/{nfpm.yaml,postinstall.sh,preremove.sh} "$work"

build() {
	go build -trimpath -ldflags "-s -w -X github.com/wanbridge/wanbridge/internal/build.version=$VERSION" -o "$1" ./cmd/wanbridge
}

# What every platform gets beside its binary.
build "$work/native"
for shell in bash zsh fish; do
	"$work/native" completion $shell >"$work/shared/completions/wanbridge.$shell"
done
cp -R docs examples deploy/systemd "$work/shared"
cp deploy/prometheus/alerts.yaml deploy/grafana/wanbridge.json "$work/shared/monitoring"
go list -deps -f '{{with .Module}}{{.Path}} {{.Dir}}{{end}}' ./cmd/wanbridge | sort -u | while read -r module dir; do
	find "$dir" -maxdepth 1 -type f \( -iname 'licen[cs]e*' -o -iname 'notice*' \) -exec echo "=== $module" \; -exec cat {} \;
done >"$work/shared/docs/LICENSES.txt"

for platform in $PLATFORMS; do
	export GOOS=${platform%/*} GOARCH=${platform#*/}
	name=wanbridge_${VERSION#v}_${GOOS}_$GOARCH
	cp -R "$work/shared" "$work/$name"
	build "$work/$name/wanbridge"
	if [ "$GOOS" = linux ]; then
		for format in deb rpm; do
			(cd "$work/$name" && ../nfpm package --config ../nfpm.yaml --packager $format --target "../out/$name.$format")
		done
	else
		rm -r "$work/$name/systemd"
	fi
	tar --owner=0 --group=0 -czf "$work/out/$name.tar.gz" -C "$work" "$name"
done

(cd "$work/out" && shasum -a 256 -- *) >"$DIST/SHA256SUMS"
cp "$work"/out/* "$DIST"
cat "$DIST/SHA256SUMS"
