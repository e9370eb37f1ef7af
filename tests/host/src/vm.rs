//! One instance of the module, and the calls into it.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::rc::Rc;
use std::sync::LazyLock;

use meshscale_report::Micros;
use wasmtime::{Config, Engine, Instance, InstancePre, Module, OptLevel, Store, Val};

use crate::{World, imports};

static MODULE: LazyLock<InstancePre<State>> = LazyLock::new(|| {
    let program = std::env::current_exe().expect("the test has a path");
    let path = program.with_file_name("../../wasm32-unknown-unknown/filter/meshscale_filter.wasm");
    let bytes = std::fs::read(path).expect("the filter is missing; run `make filter`");
    let engine =
        Engine::new(Config::new().cranelift_opt_level(OptLevel::None)).expect("the settings are valid");
    imports::link(&Module::new(&engine, bytes).expect("the filter is valid"))
        .expect("the filter's imports match")
});

/// Headers by name, and properties by dotted path.
#[derive(Clone, Debug, Default)]
pub struct Attributes(pub(crate) BTreeMap<String, Vec<u8>>);

impl Attributes {
    pub fn with(mut self, name: &str, value: impl Into<Vec<u8>>) -> Self {
        self.0.insert(name.to_owned(), value.into());
        self
    }

    pub fn with_integer(self, name: &str, value: u64) -> Self {
        self.with(name, value.to_le_bytes())
    }

    /// A request to a cluster that will succeed.
    pub fn request(cluster: impl Into<Vec<u8>>) -> Self {
        Self::default().with("xds.cluster_name", cluster).with(":path", "/").with(":status", "200")
    }

    pub fn inbound() -> Self {
        Self::request("inbound|8080||")
    }

    pub fn outbound(service: &str) -> Self {
        Self::request(format!("outbound|80||{service}.shop.svc.cluster.local"))
    }
}

pub(crate) struct Timer {
    pub(crate) period: Micros,
    pub(crate) left: Micros,
}

pub(crate) struct State {
    pub(crate) world: Rc<RefCell<World>>,
    pub(crate) context: u32,
    pub(crate) attributes: BTreeMap<u32, Attributes>,
    pub(crate) buffer: Vec<u8>,
    pub(crate) timers: BTreeMap<u32, Timer>,
    /// Each call's root context and token.
    pub(crate) calls: Vec<(u32, u32)>,
}

pub struct Vm {
    store: Store<State>,
    instance: Instance,
    pub roots: Vec<u32>,
    /// A stalled or trapped VM, whose timers do not fire.
    pub is_frozen: bool,
}

impl Vm {
    pub fn start(world: Rc<RefCell<World>>) -> Self {
        let (attributes, timers) = Default::default();
        let state = State { world, context: 0, attributes, buffer: Vec::new(), timers, calls: Vec::new() };
        let mut store = Store::new(MODULE.module().engine(), state);
        let instance = MODULE.instantiate(&mut store).expect("the filter starts");
        let mut vm = Self { store, instance, roots: Vec::new(), is_frozen: false };
        vm.call("_initialize", &[]);
        vm
    }

    /// Calls an export. Its first argument is the current context.
    pub fn call(&mut self, export: &str, arguments: &[u32]) -> Option<i32> {
        self.store.data_mut().context = arguments.first().copied().unwrap_or_default();
        let function = self.instance.get_func(&mut self.store, export).expect("the filter has this export");
        let arguments: Vec<_> = arguments.iter().map(|&argument| Val::I32(argument as i32)).collect();
        let mut results = vec![Val::I32(0); function.ty(&self.store).results().len()];
        if let Err(trap) = function.call(&mut self.store, &arguments, &mut results) {
            panic!("{export} trapped: {trap:?}");
        }
        results.first().and_then(Val::i32)
    }

    pub fn memory_bytes(&mut self) -> usize {
        self.instance
            .get_memory(&mut self.store, "memory")
            .expect("the filter has memory")
            .data_size(&self.store)
    }

    fn create_context(&mut self, root: u32) -> u32 {
        let id = self.store.data().world.borrow_mut().next_id();
        self.call("proxy_on_context_create", &[id, root]);
        id
    }

    pub fn add_root(&mut self, configuration: &[u8]) {
        let root = self.create_context(0);
        self.roots.push(root);
        self.configure(root, configuration);
    }

    pub fn configure(&mut self, root: u32, configuration: &[u8]) {
        self.store.data_mut().buffer = configuration.to_vec();
        let accepted = self.call("proxy_on_configure", &[root, configuration.len() as u32]);
        assert_eq!(accepted, Some(1), "Envoy fails every request when a filter refuses its configuration");
    }

    /// Removes a context of either kind.
    pub fn delete(&mut self, context: u32) {
        assert_eq!(self.call("proxy_on_done", &[context]), Some(1));
        self.call("proxy_on_delete", &[context]);
        self.roots.retain(|&root| root != context);
        let state = self.store.data_mut();
        state.attributes.remove(&context);
        state.timers.remove(&context);
        state.calls.retain(|&(root, _)| root != context);
    }

    /// A request that the filter has not been told of yet.
    pub fn create_request(&mut self, attributes: Attributes) -> u32 {
        let request = self.create_context(self.roots[0]);
        self.store.data_mut().attributes.insert(request, attributes);
        request
    }

    /// Calls `proxy_on_<event>`, which must let the request go on.
    pub fn notify(&mut self, request: u32, event: &str, is_last: bool) {
        let action = self.call(&format!("proxy_on_{event}"), &[request, 1, is_last.into()]);
        assert_eq!(action, Some(0), "{event} paused the request");
    }

    pub fn begin(&mut self, attributes: Attributes) -> u32 {
        let request = self.create_request(attributes);
        self.notify(request, "request_headers", true);
        request
    }

    pub fn respond(&mut self, request: u32) {
        self.notify(request, "response_headers", false);
    }

    pub fn send_trailers(&mut self, request: u32) {
        assert_eq!(self.call("proxy_on_response_trailers", &[request, 1]), Some(0), "trailers were held");
    }

    pub fn close(&mut self, request: u32) {
        self.call("proxy_on_log", &[request]);
        self.delete(request);
    }

    pub fn finish(&mut self, request: u32) {
        self.respond(request);
        self.close(request);
    }

    /// A whole request, in no time.
    pub fn serve(&mut self, attributes: Attributes) {
        let request = self.begin(attributes);
        self.finish(request);
    }

    /// Answers every call in flight. With no status, they failed.
    pub fn answer_calls(&mut self, status: Option<&[u8]>, body: &[u8]) {
        for (root, token) in std::mem::take(&mut self.store.data_mut().calls) {
            let state = self.store.data_mut();
            let headers = status.map(|status| Attributes::default().with(":status", status));
            state.attributes.insert(root, headers.unwrap_or_default());
            state.buffer = body.to_vec();
            self.call(
                "proxy_on_http_call_response",
                &[root, token, status.is_some().into(), body.len() as u32, 0],
            );
        }
    }

    pub(crate) fn next_tick_in(&self) -> Option<Micros> {
        self.store.data().timers.values().map(|timer| timer.left).min().filter(|_| !self.is_frozen)
    }

    pub(crate) fn pass_time(&mut self, micros: Micros) {
        for root in self.roots.clone() {
            let Some(timer) = self.store.data_mut().timers.get_mut(&root) else { continue };
            timer.left = timer.left.saturating_sub(micros);
            if timer.left == 0 && !self.is_frozen {
                timer.left = timer.period;
                self.call("proxy_on_tick", &[root]);
            }
        }
    }
}
