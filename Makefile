# `make help` lists the targets. Those that need RabbitMQ find or install it: see docs/testing.md.

GOLANGCI_LINT ?= golangci-lint
VERSIONS      ?= 3.10.8 3.13.7 4.2.5
MESSAGES      ?= 1000000
CHECKS        ?= 20000

# The linter's cache holds absolute paths. If two checkouts share it, one gets findings in the other's files.
export GOLANGCI_LINT_CACHE ?= $(CURDIR)/bin/lint-cache

MODULES := $(dir $(wildcard go.mod */go.mod))
TAGS    := slow,browser,versions,deploy,dist,upgrade,line,amqp10,clients
UNIT     = $(shell go list ./... | grep -v '/test$$')
# These packages start no goroutine, so the race detector would only make their tests ten times slower.
PURE     = $(shell go list ./bridge/config ./internal/configfile/... ./internal/balance ./internal/filter ./loopguard ./qos ./test/docs)
# Most tests wait, so more of them run at once than there are cores. `make lint` runs go vet.
GO_TEST := go test -vet=off -p 3 -parallel 8
SEEDED   = $(shell go list -f '{{.ImportPath}} {{.TestImports}} {{.XTestImports}}' ./... | awk '/pgregory.net\/rapid/ {print $$1}')

.PHONY: build dist test-dist test test-race test-unit test-search test-browser test-deploy test-upgrade test-line test-clients test-amqp10 test-slow test-chaos test-blue-green test-policies test-versions lint demo chaos bench lab help

build: ## build bin/wanbridge
	CGO_ENABLED=0 go build -trimpath -o bin/wanbridge ./cmd/wanbridge

dist: ## tarballs, .deb, .rpm and checksums in dist/; takes VERSION and PLATFORMS
	deploy/package/dist.sh

# The broker tests run alone, and never from the cache, which knows nothing of the binary that they build.
test: ## unit tests with the race detector, then the real binary between real brokers
	@$(GO_TEST) -race $(filter-out $(PURE),$(UNIT))
	@$(GO_TEST) $(PURE)
	$(GO_TEST) -count=1 -timeout 20m ./test

test-race: ## the broker tests, with the race detector in the binary too
	$(GO_TEST) -race -count=1 -timeout 40m ./test

test-unit: ## the tests that need no broker
	@$(GO_TEST) $(UNIT)

test-search: ## the property tests on CHECKS new cases each; a failure prints its seed
	RAPID_SEED=0 RAPID_CHECKS=$(CHECKS) go test -count=1 -timeout 0 $(SEEDED)

test-browser: ## the dashboard in headless Chromium
	go test -count=1 -tags browser ./internal/status/dashboard

test-deploy: ## the chart, alerts and other files in deploy/; needs the tools that .ci/run installs
	go test -C deploy -count=1 -timeout 20m ./...
	go test -count=1 -tags deploy -run '^TestGrafana' ./test

test-dist: ## install the .deb and from a clone, and move messages with each; needs root on Debian
	go test -count=1 -timeout 20m -tags dist -run '^TestInstall' ./test

test-upgrade: ## this checkout after and beside the released commit, and its Go API; needs the git history
	go test -count=1 -tags upgrade -run '^TestUpgrade' ./test

test-line: ## real TCP with packet loss, and real proxies; needs root, iproute2, Tinyproxy and MicroSocks
	go test -count=1 -tags line ./test/line

test-clients: ## applications that use pika and Celery, across links; needs Debian's python3-pika and python3-celery
	go test -count=1 -tags clients ./test/clients

test-blue-green: ## the recipe of docs/moving.md under traffic, from RabbitMQ 3.13 to 4.2
	go test -count=1 -tags versions ./test/bluegreen

test-amqp10: ## AMQP 1.0 against RabbitMQ's conversion and a scripted Service Bus; needs Qpid Proton; takes WANBRIDGE_ACTIVEMQ
	go test -count=1 -tags amqp10 ./test/amqp10 $(if $(WANBRIDGE_ACTIVEMQ),,-skip /ActiveMQ)

test-slow: ## faults that take minutes or a cluster, then all faults through the relay; needs HAProxy
	go test -count=1 -timeout 40m -tags slow -run '^TestSlow' ./test
	go test -count=1 -timeout 20m -run '^TestFault' ./test -relay

test-policies: ## each key of a policy against a link's own queues, on each of VERSIONS
	for version in $(VERSIONS); do \
		echo "RabbitMQ $$version"; \
		WANBRIDGE_LAB= WANBRIDGE_RABBITMQ=$$version go test -count=1 -timeout 20m -parallel 16 -tags versions -run '^TestPolicyMatrix' ./test || exit; \
	done

test-versions: ## the broker tests on each of VERSIONS, then links between the oldest and the newest
	for version in $(VERSIONS); do \
		echo "RabbitMQ $$version"; \
		WANBRIDGE_LAB= WANBRIDGE_RABBITMQ=$$version go test -count=1 -timeout 20m ./test || exit; \
	done
	go test -count=1 -tags versions -run '^TestVersions' ./test

lint: ## gofmt, go vet and golangci-lint, on tests too
	@test -z "$$(gofmt -l .)" || { echo "run gofmt -w on:"; gofmt -l .; exit 1; }
	for module in $(MODULES); do \
		(cd $$module && go vet -tags $(TAGS) ./... && $(GOLANGCI_LINT) run --build-tags $(TAGS)) || exit; \
	done

demo: bin/demo ## two brokers, a WAN and two sidecars; DURATION=20s ends by itself and checks every message
	@bin/demo $(if $(DURATION),-duration $(DURATION))

test-chaos: bin/chaos ## MESSAGES through random faults, replayable with SEED
	bin/chaos -messages $(MESSAGES) $(if $(SEED),-seed $(SEED))

chaos: test-chaos ## test-chaos, then test-slow
	$(MAKE) test-slow

bench: ## wanbridge beside Shovel and Federation, over an hour; BENCH='-rows far -runs 1' for less
	@go build -o bin/bench ./internal/lab/cmd/bench
	@bin/bench $(BENCH)

lab: bin/brokers ## keep two brokers running for quick test runs
	@bin/brokers

# Built and not `go run`, which reports a clean end after Ctrl-C as a failure.
bin/demo bin/chaos bin/brokers: FORCE
	@go build -o $@ ./internal/lab/cmd/$(@F)
FORCE:

help: ## list the targets
	@awk -F ':.*## ' '/^[a-z-]+:.*## / {printf "  %-14s %s\n", $$1, $$2}' Makefile
