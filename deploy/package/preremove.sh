#!/bin/sh
set -e

# dpkg says "remove" and rpm says 0; anything else is an upgrade. The user stays, as it may own secret files.
case "$1" in
remove | 0) [ ! -d /run/systemd/system ] || systemctl disable --now wanbridge.service ;;
esac
