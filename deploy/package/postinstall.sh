#!/bin/sh
set -e

getent passwd wanbridge >/dev/null ||
	useradd --system --user-group --no-create-home --home-dir /nonexistent --shell /usr/sbin/nologin wanbridge

# A first install starts nothing, since there is no config yet. An upgrade restarts what is running.
if [ -d /run/systemd/system ]; then
	systemctl daemon-reload
	systemctl try-restart wanbridge.service
fi
