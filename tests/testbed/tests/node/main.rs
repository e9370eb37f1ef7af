//! The packaged chart and image on a real node, with real pods and Envoy sidecars. Each test needs a node
//! of its own, which `make test-node` and `make bench-node` give it.

mod install;
mod istiod;
mod json;
mod life;
mod metrics_api;
mod node;
mod pods;
mod recovery;
mod relay;
mod resize;
mod shop;
mod surge;
