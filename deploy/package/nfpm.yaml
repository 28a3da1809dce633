# dist.sh runs nfpm in a directory that holds one platform's files.
name: wanbridge
version: ${VERSION}
arch: ${GOARCH}
section: net
maintainer: wanbridge maintainers
description: |-
  Bridge between RabbitMQ clusters across datacenters
  A sidecar that does the jobs of the Shovel and Federation plugins from outside the broker.
recommends: [ca-certificates]
overrides:
  deb: {depends: [passwd]}
  rpm: {depends: [/usr/sbin/useradd]}
umask: 0o022
contents:
  - {src: wanbridge, dst: /usr/bin/wanbridge, file_info: {mode: 0755}}
  - {src: systemd/wanbridge.service, dst: /usr/lib/systemd/system/wanbridge.service}
  # It may hold passwords, and systemd reads it as root.
  - {src: systemd/wanbridge.env, dst: /etc/default/wanbridge, type: config|noreplace, file_info: {mode: 0600}}
  - {dst: /etc/wanbridge, type: dir, file_info: {mode: 0755}}
  - {src: completions/wanbridge.bash, dst: /usr/share/bash-completion/completions/wanbridge}
  - {src: completions/wanbridge.fish, dst: /usr/share/fish/vendor_completions.d/wanbridge.fish}
  - {src: completions/wanbridge.zsh, dst: /usr/share/zsh/vendor-completions/_wanbridge, packager: deb}
  - {src: completions/wanbridge.zsh, dst: /usr/share/zsh/site-functions/_wanbridge, packager: rpm}
  - {src: examples, dst: /usr/share/wanbridge/examples, type: tree}
  - {src: monitoring, dst: /usr/share/wanbridge/monitoring, type: tree}
  - {src: docs, dst: /usr/share/doc/wanbridge, type: tree}
scripts:
  postinstall: ../postinstall.sh
  preremove: ../preremove.sh
