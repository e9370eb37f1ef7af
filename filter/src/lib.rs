//! The meshscale filter: measures a proxy's requests, and reports them to the scaler once a second.
//!
//! This file adapts the SDK's callbacks. All state belongs to the VM, since Envoy gives a VM one root
//! context or several, depending on its version.

#![cfg(target_arch = "wasm32")]

mod host;
mod mailbox;
mod outcome;
mod reporter;
mod settings;
mod traffic;

use std::cell::RefCell;

use proxy_wasm::traits::{Context, HttpContext, RootContext};
use proxy_wasm::types::{Action, LogLevel};

use reporter::Reporter;
use settings::Settings;
use traffic::{Ticket, Traffic};

proxy_wasm::main! {{
    proxy_wasm::set_root_context(|_| Box::new(Plugin::default()));
    proxy_wasm::set_http_context(|_, _| Box::new(Request(None)));
}}

struct Worker {
    traffic: Traffic,
    reporter: Reporter,
    plugins: u32,
}

thread_local! {
    /// Empty until configured. Until then requests pass unmeasured.
    static WORKER: RefCell<Option<Worker>> = const { RefCell::new(None) };
}

fn with_slot<T>(action: impl FnOnce(&mut Option<Worker>) -> Option<T>) -> Option<T> {
    WORKER.try_with(|slot| action(&mut *slot.try_borrow_mut().ok()?)).ok()?
}

fn with_worker<T>(action: impl FnOnce(&mut Worker) -> T) -> Option<T> {
    with_slot(|slot| slot.as_mut().map(action))
}

#[derive(Default)]
struct Plugin {
    is_configured: bool,
}

impl RootContext for Plugin {
    /// Always succeeds: Envoy answers every request with a 500 when a filter refuses its configuration.
    fn on_configure(&mut self, size: usize) -> bool {
        let settings = match Settings::read(size) {
            Ok(settings) => settings,
            Err(cause) => {
                host::log(LogLevel::Error, &format!("meshscale is measuring nothing: {cause}"));
                return true;
            }
        };
        let is_new = !std::mem::replace(&mut self.is_configured, true);
        with_slot(|slot| {
            let worker = slot.get_or_insert_with(|| Worker {
                traffic: Traffic::new(settings.role),
                reporter: Reporter::new(settings.clone()),
                plugins: 0,
            });
            worker.reporter.reconfigure(settings);
            worker.plugins = worker.plugins.saturating_add(is_new.into());
            Some(())
        });
        host::set_tick_period(reporter::POLL_MICROS);
        true
    }

    fn on_tick(&mut self) {
        if let Some(delay) = with_worker(|worker| worker.reporter.tick(&mut worker.traffic)) {
            host::set_tick_period(delay);
        }
    }
}

impl Context for Plugin {
    fn on_http_call_response(&mut self, _token: u32, _headers: usize, body_size: usize, _trailers: usize) {
        with_worker(|worker| worker.reporter.take_reply(body_size));
    }
}

impl Drop for Plugin {
    fn drop(&mut self) {
        with_worker(|worker| {
            worker.plugins = worker.plugins.saturating_sub(self.is_configured.into());
            if worker.plugins == 0 {
                worker.reporter.retire(&mut worker.traffic);
            }
        });
    }
}

/// Has no ticket if it is ignored, or was answered before it reached this filter.
struct Request(Option<Ticket>);

impl Context for Request {}

impl HttpContext for Request {
    fn on_http_request_headers(&mut self, _headers: usize, _is_last: bool) -> Action {
        if self.0.is_none() {
            self.0 = with_worker(|worker| worker.traffic.begin()).flatten();
        }
        Action::Continue
    }

    fn on_http_response_headers(&mut self, _headers: usize, is_last: bool) -> Action {
        if let Some(ticket) = &self.0 {
            with_worker(|worker| worker.traffic.respond(ticket, is_last));
        }
        Action::Continue
    }

    fn on_http_response_trailers(&mut self, _trailers: usize) -> Action {
        if let Some(ticket) = &self.0 {
            with_worker(|worker| worker.traffic.read_trailers(ticket));
        }
        Action::Continue
    }
}

/// Envoy deletes a request however it ends, and at once, so no other callback need be paid for.
impl Drop for Request {
    fn drop(&mut self) {
        if let Some(ticket) = self.0.take() {
            with_worker(|worker| worker.traffic.end(ticket));
        }
    }
}
