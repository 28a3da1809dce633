version: "2"

run:
  allow-serial-runners: true

linters:
  default: standard
  enable:
    - bidichk
    - bodyclose
    - copyloopvar
    - depguard
    - durationcheck
    - errorlint
    - gocheckcompilerdirectives
    - gocritic
    - gocyclo
    - intrange
    - makezero
    - misspell
    - nilnesserr
    - nolintlint
    - nosprintfhostport
    - predeclared
    - reassign
    - revive
    - unconvert
    - unparam
    - usestdlibvars
    - wastedassign
  settings:
    # The layers of CONTRIBUTING.md, from the top. Every rule whose files match applies.
    depguard:
      rules:
        lab:
          list-mode: lax
          files: ["!**/internal/lab/**", "!$test"]
          deny:
            - {pkg: github.com/wanbridge/wanbridge/internal/lab, desc: the lab is for tests}
        clients:
          list-mode: lax
          files: ["!**/internal/lab/**", "!**/internal/wire/**", "!**/internal/rabbitmq/**", "!**/internal/message/**", "!$test"]
          deny:
            - {pkg: github.com/rabbitmq, desc: use internal/message or internal/wire}
            - {pkg: github.com/Azure/go-amqp, desc: use internal/wire}
        below-commands:
          list-mode: lax
          files: ["!**/internal/lab/**", "!**/internal/status/**", "!**/internal/ops/**", "!**/cmd/**", "!**/deploy/**", "!$test"]
          deny:
            - {pkg: github.com/wanbridge/wanbridge/internal/status, desc: imports point down}
            - {pkg: github.com/wanbridge/wanbridge/internal/ops, desc: imports point down}
            - {pkg: github.com/wanbridge/wanbridge/internal/configfile/importer, desc: imports point down}
            - {pkg: github.com/wanbridge/wanbridge/internal/configfile/reload, desc: imports point down}
        below-bridge:
          list-mode: lax
          files: ["!**/internal/lab/**", "!**/internal/status/**", "!**/internal/ops/**", "!**/cmd/**", "!**/deploy/**", "!**/bridge/*.go", "!$test"]
          deny:
            - {pkg: github.com/wanbridge/wanbridge/bridge$, desc: imports point down}
            - {pkg: github.com/wanbridge/wanbridge/internal/plan, desc: imports point down}
        below-rabbitmq:
          list-mode: lax
          files: ["!**/internal/lab/**", "!**/internal/status/**", "!**/internal/ops/**", "!**/cmd/**", "!**/deploy/**", "!**/bridge/*.go", "!**/internal/plan/**", "!**/internal/rabbitmq/**", "!$test"]
          deny:
            - {pkg: github.com/wanbridge/wanbridge/internal/rabbitmq, desc: imports point down}
        below-rename:
          list-mode: lax
          files: ["**/internal/rabbitmq/**", "!$test"]
          deny:
            - {pkg: github.com/wanbridge/wanbridge/internal/rabbitmq/rename, desc: imports point down}
        below-queue:
          list-mode: lax
          files: ["**/internal/rabbitmq/**", "!**/internal/rabbitmq/rename/**", "!**/internal/rabbitmq/address/**", "!$test"]
          deny:
            - {pkg: github.com/wanbridge/wanbridge/internal/rabbitmq/queue, desc: imports point down}
            - {pkg: github.com/wanbridge/wanbridge/internal/rabbitmq/stream, desc: imports point down}
        below-bindings:
          list-mode: lax
          files: ["**/internal/rabbitmq/**", "!**/internal/rabbitmq/rename/**", "!**/internal/rabbitmq/queue/**", "!$test"]
          deny:
            - {pkg: github.com/wanbridge/wanbridge/internal/rabbitmq/bindings, desc: imports point down}
        below-control:
          list-mode: lax
          files: ["**/internal/rabbitmq/publish/**", "**/internal/rabbitmq/probe/**", "**/internal/rabbitmq/policy/**", "!$test"]
          deny:
            - {pkg: github.com/wanbridge/wanbridge/internal/rabbitmq/control, desc: imports point down}
        engine:
          list-mode: lax
          files: ["**/internal/engine/**", "!$test"]
          deny:
            - {pkg: github.com/wanbridge/wanbridge/internal/wire, desc: the engine knows no protocol}
            - {pkg: github.com/wanbridge/wanbridge/internal/transport, desc: the engine knows no protocol}
        wire:
          list-mode: lax
          files: ["**/internal/wire/**", "!$test"]
          deny:
            - {pkg: github.com/wanbridge/wanbridge/internal/engine, desc: a protocol has no policy}
        transport:
          list-mode: lax
          files: ["**/internal/transport/**", "!$test"]
          deny:
            - {pkg: github.com/wanbridge/wanbridge/internal/engine, desc: imports point down}
            - {pkg: github.com/wanbridge/wanbridge/internal/wire, desc: imports point down}
        config:
          list-mode: lax
          files: ["**/bridge/config/**", "**/internal/configfile/**", "!$test"]
          deny:
            - {pkg: github.com/wanbridge/wanbridge/internal/engine, desc: imports point down}
            - {pkg: github.com/wanbridge/wanbridge/internal/wire, desc: imports point down}
            - {pkg: github.com/wanbridge/wanbridge/internal/transport, desc: imports point down}
        below-config:
          list-mode: lax
          files: ["**/internal/configfile/yamldoc/**", "**/internal/configfile/form/**", "**/internal/configfile/topology/**", "**/internal/filter/**", "**/loopguard/**", "**/qos/**", "!$test"]
          allow:
            - github.com/wanbridge/wanbridge/internal/configfile/yamldoc
            - github.com/wanbridge/wanbridge/internal/limit
            - github.com/wanbridge/wanbridge/internal/message
          deny:
            - {pkg: github.com/wanbridge/wanbridge, desc: imports point down}
        leaves:
          list-mode: lax
          files: ["**/internal/backoff/**", "**/internal/build/**", "**/internal/fault/**", "**/internal/fifo/**", "**/internal/health/**", "**/internal/limit/**", "**/internal/logwriter/**", "**/internal/loopback/**", "**/internal/message/**", "**/internal/queuetype/**", "**/internal/configfile/erlang/**", "**/internal/tcpinfo/**", "**/internal/terminal/**", "**/internal/wake/**", "!$test"]
          deny:
            - {pkg: github.com/wanbridge/wanbridge, desc: a leaf imports none of ours}
    gocyclo:
      min-complexity: 25
    nolintlint:
      require-explanation: true
      require-specific: true
  exclusions:
    presets:
      - comments # methods that implement an interface need none
      - std-error-handling # Close, and printing

issues:
  max-issues-per-linter: 0
  max-same-issues: 0
