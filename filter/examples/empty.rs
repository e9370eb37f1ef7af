//! A filter that does nothing: the baseline for the cost of the real one.

#![cfg(target_arch = "wasm32")]

use proxy_wasm::traits::{Context, HttpContext};

struct Request;

impl Context for Request {}
impl HttpContext for Request {}

proxy_wasm::main! {{
    proxy_wasm::set_http_context(|_, _| Box::new(Request));
}}
