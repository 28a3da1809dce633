#!/bin/sh
# Prints the version to build: $VERSION, else the checkout's, else "dev".
#
# To a package manager, all that follows a hyphen is a pre-release, which sorts below its tag.
# So the commits since the tag follow a plus: v1.0.0-3-gabc1234 becomes v1.0.0+3.gabc1234.
set -eu

describe() {
	commit=$(git rev-parse --short HEAD) || return
	git describe --tags --match 'v[0-9]*' --long --dirty || echo "v0.0.0-$(git rev-list --count HEAD)-g$commit"
}

echo "${VERSION:-$(describe 2>/dev/null || echo dev)}" |
	sed -E 's/-0-g[0-9a-f]+$//; s/-([0-9]+)-(g[0-9a-f]+)(-dirty)?$/+\1.\2\3/; s/(\+.*)-dirty$/\1.dirty/; s/-dirty$/+0.dirty/'
