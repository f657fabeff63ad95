# Building and testing need only Go. The other tools are built into bin/ when a
# target first needs them, at the versions pinned here and not in go.mod.

buf                := github.com/bufbuild/buf/cmd/buf@v1.76.0
protoc-gen-go      := google.golang.org/protobuf/cmd/protoc-gen-go@v1.36.12
protoc-gen-go-grpc := google.golang.org/grpc/cmd/protoc-gen-go-grpc@v1.6.2
golangci-lint      := github.com/golangci/golangci-lint/v2/cmd/golangci-lint@v2.16.0
grpcurl            := github.com/fullstorydev/grpcurl/cmd/grpcurl@v1.9.4

GENERATORS := bin/buf bin/protoc-gen-go bin/protoc-gen-go-grpc
TOOLS      := $(GENERATORS) bin/golangci-lint bin/grpcurl
BENCH      := internal/test/bench

# The protos must stay compatible with this commit's. internal/test/e2e upgrades from it.
RELEASED := 8c54828

PLATFORMS ?= linux/amd64 linux/arm64 darwin/amd64 darwin/arm64 windows/amd64

RUNS  ?= 3
SCALE ?= 1

SEEDS  ?= 1-10000
FAULTS ?= 250

export PATH := $(CURDIR)/bin:$(PATH)
# Every target builds what is shipped, and so shares one build cache.
export CGO_ENABLED ?= 0

.PHONY: help build test race soak lint generate tidy tools bench dist always

help: ## List the targets
	@awk -F ':.*## ' '/^[a-z]+:.*## / { printf "  %-10s%s\n", $$1, $$2 }' Makefile

build: ## Build bin/sluice
	go build -o bin/ ./cmd/sluice

# Go's test cache cannot see the sources of the binary that internal/test/e2e builds.
test: ## Run the tests; TESTFLAGS go to `go test`
	go test -count=1 $(TESTFLAGS) ./...

# Without atexit_sleep_ms, each process that a test starts would linger for a second.
# Many clusters at once would starve each other's TLS handshakes, and a seed runs in one goroutine.
race: ## Run the tests, and the programs that they start, under the race detector; needs a C compiler
	CGO_ENABLED=1 GORACE=atexit_sleep_ms=0 SLUICE_SEEDS=1-6 go test -race -count=1 -p 1 -parallel 2 -timeout 30m $(TESTFLAGS) ./...

soak: ## Simulate many seeds, then inject faults into 3 and 5 coordinators: SEEDS=1-10000 FAULTS=250 (each)
	GOGC=400 SLUICE_SEEDS=$(SEEDS) go test -count=1 -timeout 0 -run TestSimulation ./coordinator/internal/simulation
	SLUICE_FAULTS=$(FAULTS) go test -count=1 -timeout 0 -parallel 2 -v -run TestFaultInjection ./internal/test/e2e

lint: $(GENERATORS) bin/golangci-lint ## Check the Go and protobuf sources, the generated code and go.mod
	go vet ./...
	go -C $(BENCH) vet ./...
	bin/golangci-lint run --allow-serial-runners ./...
	cd $(BENCH) && $(CURDIR)/bin/golangci-lint run --allow-serial-runners ./...
	bin/buf lint
	.ci/breaking $(RELEASED)
	@rm -rf bin/_generated && bin/buf generate --output bin/_generated
	@for file in $$(cd bin/_generated && find . -type f) $$(git ls-files '*.pb.go'); do \
		cmp -s $$file bin/_generated/$$file || { echo "$$file is stale: run make generate, or delete it if its .proto is gone"; exit 1; }; \
	done
	@go mod tidy -diff && go -C $(BENCH) mod tidy -diff || { echo "go.mod or go.sum is untidy: run make tidy"; exit 1; }

generate: $(GENERATORS) ## Generate Go from the .proto files
	bin/buf generate

tidy: ## Tidy go.mod and go.sum of both modules
	go mod tidy
	go -C $(BENCH) mod tidy

tools: $(TOOLS) ## Build the pinned tools into bin/

bench: build ## Compare with peers: ROWS=throughput,memory (or list) RUNS=3 SCALE=1
	go -C $(BENCH) build -o $(CURDIR)/bin/ . github.com/nats-io/nats-server/v2
	@bin/bench -sluice bin/sluice -rows '$(ROWS)' -runs $(RUNS) -scale $(SCALE)

dist: ## Build archives, .deb packages and checksums into dist/: PLATFORMS=linux/amd64
	deploy/dist $(PLATFORMS)

$(TOOLS): bin/%: bin/.%.pin
	GOBIN=$(CURDIR)/bin go install $($*)
	@touch $@

# A pin file changes only with its tool's version, so only that tool is built again.
$(TOOLS:bin/%=bin/.%.pin): bin/.%.pin: always
	@mkdir -p bin && echo '$($*)' | cmp -s - $@ || echo '$($*)' > $@
