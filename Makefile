# On Debian and Ubuntu, each target installs what it needs. Elsewhere scripts/need says what is missing,
# and `make plain`, which needs only Go, builds a node without video and OCR.
PREFIX ?= /usr/local
TOOLS := $(CURDIR)/.cache/tools
LINTER_VERSION := 2.12.2
LINTER := $(TOOLS)/lint-$(LINTER_VERSION)/bin/golangci-lint
# The linter caches findings with their absolute paths, so checkouts cannot share a cache.
export GOLANGCI_LINT_CACHE := $(CURDIR)/.cache/lint
LIB := lib/troupe
RTSP_SERVER := python3-gi gir1.2-gst-rtsp-server-1.0 gstreamer1.0-plugins-good gstreamer1.0-plugins-ugly

.PHONY: build plain native demo cluster test-tools test chaos test-memory lint lint-go lint-web lint-others fuzz bench generate client install dist cross

build: native plain

plain:
	CGO_ENABLED=0 go build -trimpath -o bin/troupe ./cmd/node

# Native code is in a program of its own, which a node finds beside its bin directory.
native: $(LIB)/libonnxruntime.so
	scripts/native go build -o $(LIB)/ ./cmd/vision ./cmd/ocr

demo: build
	bin/troupe demo $(ARGS)

cluster: build
	scripts/cluster

# The tests run a real broker, browser, proxy and camera server, and the race detector needs a C compiler.
test-tools: native web/node_modules
	scripts/need gcc javac kcat chromium nft ip nginx curl postgresql mariadb-server-core mariadb-client-core $(RTSP_SERVER)
	scripts/jars scripts/kafka.pom.xml >/dev/null
	scripts/jars e2e/debezium/pom.xml >/dev/null
	scripts/samples >/dev/null
	scripts/python -c ''

test: test-tools
	cd web && npm --silent test
	RAPID_SEED=1 go test -race -vet=off -p 2 -parallel 3 -timeout 16m ./...

chaos: web/node_modules
	scripts/need gcc nft ip chromium nginx
	go test ./e2e -v -count 1 -timeout 1h -run 'Chaos|LongCut|QuietMinutes|BrokenFence' -long -seed $(or $(SEED),1)

# The race detector would multiply the memory that these measure.
test-memory: plain
	scripts/need javac
	TROUPE_TEST_BINARY=$(CURDIR)/bin/troupe go test ./e2e -v -count 1 -timeout 1h -run BoundedMemory -long

# With -race it reads what the tests have compiled.
lint-go: export GOFLAGS += -race
lint-go: $(LINTER)
	$(LINTER) run
	cd bench/peers/centrifuge && $(LINTER) run

lint: lint-go lint-others lint-web

lint-web: web/node_modules
	cd web && npm run --silent lint && npm run --silent build
	git diff --exit-code gateway/page

lint-others: $(LINTER)
	scripts/need shellcheck javac checkstyle
	scripts/native $(LINTER) run ./cmd/vision ./cmd/ocr ./engine/vision/native ./engine/ocr/native
	shellcheck .ci/run $(filter-out %.xml %.txt,$(wildcard scripts/*)) deploy/debian/p*
	scripts/python -m ruff check --quiet
	scripts/python -m mypy --strict --ignore-missing-imports --no-error-summary examples bench/peers/python
	checkstyle -c bench/peers/checkstyle.xml bench/peers/*/*.java e2e/debezium/*.java
	for peer in $(dir $(wildcard bench/peers/*/pom.xml) e2e/debezium/pom.xml); do \
		javac -Xlint:all,-path,-classfile -Werror -proc:none -d .cache/classes -cp "$$(scripts/jars $${peer}pom.xml)/*" $$peer*.java || exit; \
	done

fuzz:
	scripts/fuzz $(or $(TIME),30s)

bench: native
	scripts/need javac
	go run ./bench $(ARGS)

# What this makes is committed, so that building needs only Go.
generate: web/node_modules
	scripts/need protoc
	go build -o $(TOOLS)/protoc-gen-go google.golang.org/protobuf/cmd/protoc-gen-go
	protoc --plugin=$(TOOLS)/protoc-gen-go --go_out=. --go_opt=paths=source_relative codecs/*/*.proto
	cd web && npm run --silent build

client: web/node_modules
	mkdir -p bin
	cd web && npm pack --silent --pack-destination ../bin -w client

install: build
	scripts/install "$(DESTDIR)$(PREFIX)"

dist: build
	scripts/dist

cross:
	for target in darwin/arm64 darwin/amd64 linux/arm64; do \
		CGO_ENABLED=0 GOOS=$${target%/*} GOARCH=$${target#*/} go build -trimpath -o bin/troupe-$${target%/*}-$${target#*/} ./cmd/node || exit; \
	done

$(LIB)/libonnxruntime.so: scripts/requirements.txt
	scripts/onnxruntime $(LIB)

# Building it takes minutes, which conda-forge's package saves.
$(LINTER):
ifneq ($(shell command -v micromamba),)
	micromamba create -q -y -p $(TOOLS)/lint-$(LINTER_VERSION) -c conda-forge golangci-lint=$(LINTER_VERSION)
else
	GOBIN=$(@D) go install github.com/golangci/golangci-lint/v2/cmd/golangci-lint@v$(LINTER_VERSION)
endif

web/node_modules: web/package-lock.json
	scripts/need npm
	cd web && npm ci --silent
	touch $@
