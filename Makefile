# Each target installs the pinned tools that it needs into .tools/. A real node also needs `tests/node.sh --install`.
SHELL := bash
.NOTPARALLEL:
TOOLS := $(CURDIR)/.tools
INSTALL := scripts/install-tool.sh
export CARGO_TARGET_DIR := $(CURDIR)/target
export PATH := $(TOOLS)/rust/bin:$(TOOLS)/kubernetes/bin:$(TOOLS)/helm/bin:$(TOOLS)/shellcheck/bin:$(PATH)

FILTER := -p meshscale-filter --target wasm32-unknown-unknown --profile filter

MODULE := target/wasm32-unknown-unknown/filter/meshscale_filter.wasm
ON_A_NODE := cargo test --locked --workspace --test node \
  --config "target.'cfg(all())'.runner = '$(CURDIR)/tests/node.sh'" -- --ignored --nocapture

GO := GOTOOLCHAIN=local $(TOOLS)/go/bin/go -C tests/servers/go
JAVAC := $(TOOLS)/jdk/bin/javac -Xlint:all -Werror -d target/servers tests/servers/jvm/Server.java

.PHONY: help demo test lint lint-servers bench bench-servers servers soak filter mesh-config testbed package node test-node bench-node

help: ## List the targets
	@sed -n 's/^\([a-z-]*\):.*## /\1\t/p' Makefile | expand -t 15

demo: testbed ## Watch meshscale scale a local mesh; KEEP=1 leaves it up
	@target/debug/meshscale-demo $(if $(filter-out 0,$(KEEP)),--keep)

bench: testbed package ## Measure on real Envoy; ONLY=cost, fidelity, capacity, step, reaction, scale, export or thousand picks some
	cargo build --locked $(FILTER) --example empty
	@target/debug/meshscale-measure $(ONLY)

bench-servers: testbed servers ## Run real servers beside the simulator and the real HPA; see docs/servers.md. Needs root
	@target/debug/meshscale-servers $(ONLY) $(if $(PART),--part $(PART)) $(if $(STEADY),--steady $(STEADY)) \
	  $(if $(PHASE),--phase $(PHASE)) $(if $(RUNS),--runs $(RUNS)) $(if $(AT_ONCE),--at-once $(AT_ONCE)) \
	  $(if $(UNDER),--under $(UNDER))

servers:
	@$(INSTALL) go gunicorn nodejs jdk
	$(GO) build -o $(CURDIR)/target/servers/ ./grpc ./shedder
	$(JAVAC)

soak: testbed ## Run the local mesh with restarts for 30 minutes, or for MINUTES
	@target/debug/meshscale-measure soak $(if $(MINUTES),--soak-minutes $(MINUTES))

testbed: filter
	@$(INSTALL) kubernetes envoy-1.40
	cargo build --locked -p meshscale -p meshscale-testbed

mesh-config: filter ## Write the Istio resources, with the module filled in, to dist/mesh-config
	scripts/render-mesh-config.sh $(MODULE) dist/mesh-config

filter: ## Build the .wasm
	@$(INSTALL) rust
	cargo build --locked $(FILTER)

lint: lint-servers ## Check formatting, clippy, shell scripts and the test servers
	@$(INSTALL) rust shellcheck
	cargo fmt --all --check
	cargo clippy --locked --workspace --all-targets -- -D warnings
	cargo clippy --locked $(FILTER) --lib --examples -- -D warnings
	find . \( -name target -o -name .tools \) -prune -o -name '*.sh' -print0 | xargs -0 shellcheck .ci/run

lint-servers:
	@$(INSTALL) go ruff mypy nodejs biome typescript jdk
	diff=$$($(TOOLS)/go/bin/gofmt -d tests/servers/go) && test -z "$$diff" || { echo "$$diff"; false; }
	$(GO) vet ./...
	$(TOOLS)/ruff/bin/ruff format --no-cache --check tests/servers/gunicorn
	$(TOOLS)/ruff/bin/ruff check --no-cache tests/servers/gunicorn
	$(TOOLS)/mypy/bin/mypy --strict --cache-dir target/mypy tests/servers/gunicorn
	$(TOOLS)/biome/bin/biome ci --error-on-warnings tests/servers/node
	$(TOOLS)/nodejs/bin/node $(TOOLS)/typescript/node_modules/.bin/tsc --noEmit --strict --allowJs --checkJs --skipLibCheck \
	  --module nodenext --typeRoots $(TOOLS)/typescript/node_modules/@types --types node tests/servers/node/server.mjs
	$(JAVAC)

test: lint filter ## Lint, then run every test but those of test-node
	@$(INSTALL) kubernetes helm prometheus promtool chromium envoy-1.36 envoy-1.40
	cargo test --locked --workspace --no-fail-fast

package: filter ## Build the binary, the filter, the chart and an OCI image archive into dist/
	@$(INSTALL) helm
	cargo rustc --locked --release -p meshscale --bin meshscale -- -C target-feature=+crt-static -C strip=symbols
	mkdir -p dist && cp target/release/meshscale $(MODULE) dist/
	deploy/package.sh chart dist/meshscale_filter.wasm dist
	deploy/package.sh image dist/meshscale dist

test-node: node ## Install the package on a real node, and scale and resize real pods. Needs root
	$(ON_A_NODE) install::
	$(ON_A_NODE) resize::
	$(ON_A_NODE) life::

bench-node: node ## Time recovery from a surge on a real node, beside the real HPA. Needs root
	$(ON_A_NODE) surge::in_place
	$(ON_A_NODE) surge::beside_the_hpa

node: package
	@tests/node.sh --check
	@$(INSTALL) kubernetes node envoy-1.40
