# Each target installs the pinned tools that it needs into .tools/.
SHELL := bash
.NOTPARALLEL:
TOOLS := $(CURDIR)/.tools
INSTALL := scripts/install-tool.sh
export PATH := $(TOOLS)/rust/bin:$(TOOLS)/kubernetes/bin:$(TOOLS)/helm/bin:$(TOOLS)/shellcheck/bin:$(PATH)

FILTER := -p meshscale-filter --target wasm32-unknown-unknown --profile filter

.PHONY: help filter lint test

help: ## List the targets
	@sed -n 's/^\([a-z-]*\):.*## /\1\t/p' Makefile | expand -t 12

filter: ## Build target/wasm32-unknown-unknown/filter/meshscale_filter.wasm
	@$(INSTALL) rust
	cargo build --locked $(FILTER)

lint: ## Check formatting, clippy and shell scripts
	@$(INSTALL) rust shellcheck
	cargo fmt --all --check
	cargo clippy --locked --workspace --all-targets -- -D warnings
	cargo clippy --locked $(FILTER) -- -D warnings
	find . \( -name target -o -name .tools \) -prune -o -name '*.sh' -print0 | xargs -0 shellcheck .ci/run

test: lint filter ## Lint, then run every test
	@$(INSTALL) kubernetes helm envoy-1.36 envoy-1.40
	cargo test --locked --workspace --no-fail-fast
