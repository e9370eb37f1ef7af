//! The compiled filter under wasmtime. One test program, so that the module is compiled once.

mod reporting;
mod requests;
mod robustness;

use meshscale_host::{Proxy, SECOND};

/// A sidecar with three VMs, past its first reports.
fn sidecar() -> Proxy {
    let mut proxy = Proxy::new("sidecar", "front-1", 3);
    proxy.advance(3 * SECOND);
    proxy.take_reports();
    proxy
}
