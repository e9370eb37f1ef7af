//! A small stateful proxy-wasm host that runs the compiled filter as Envoy does: several VMs that share
//! data and gauges, on a clock that the test moves. A trap in the module panics, and so fails the test.

mod imports;
mod vm;

use std::cell::RefCell;
use std::collections::{BTreeMap, VecDeque};
use std::rc::Rc;

use meshscale_report::{Micros, Reply, Report};

pub use vm::{Attributes, Vm};

pub const SECOND: Micros = 1_000_000;
pub const CONFIGURATION: &[u8] = br#"{"cluster":"meshscale-reports"}"#;

/// What all of one proxy's VMs share.
#[derive(Default)]
pub struct World {
    pub now: Micros,
    /// The statuses of the next host calls; 0 lets one succeed.
    pub faults: VecDeque<u32>,
    pub log: Vec<String>,
    /// Every report sent. Each has passed the scaler's own validation.
    pub reports: Vec<Report>,
    pub host_calls: u64,
    node: Attributes,
    shared_data: BTreeMap<Vec<u8>, (Vec<u8>, u32)>,
    gauges: Vec<(Vec<u8>, u64)>,
    last_id: u32,
}

impl World {
    pub fn shared_bytes(&self) -> usize {
        self.shared_data.iter().map(|(key, (value, _))| key.len() + value.len()).sum()
    }

    fn next_id(&mut self) -> u32 {
        self.last_id += 1;
        self.last_id
    }
}

pub struct Proxy {
    pub world: Rc<RefCell<World>>,
    pub vms: Vec<Vm>,
    /// What the scaler answers at once. With none, calls stay in flight.
    pub reply: Option<Reply>,
}

impl Proxy {
    /// `kind` starts Istio's node id: `sidecar`, `router` or `waypoint`.
    pub fn new(kind: &str, pod: &str, vms: usize) -> Self {
        let node = Attributes::default()
            .with("xds.node.id", format!("{kind}~127.0.0.1~{pod}.shop~shop.svc.cluster.local"))
            .with("xds.node.metadata.NAME", pod)
            .with("xds.node.metadata.NAMESPACE", "shop");
        let world = World { now: 1_800_000_000 * SECOND, node, ..World::default() };
        let mut proxy =
            Self { world: Rc::new(RefCell::new(world)), vms: Vec::new(), reply: Some(Reply::default()) };
        (0..vms).for_each(|_| proxy.add_vm());
        proxy
    }

    pub fn add_vm(&mut self) {
        let mut vm = Vm::start(self.world.clone());
        vm.add_root(CONFIGURATION);
        self.vms.push(vm);
    }

    /// Moves the clock, and fires the timers that fall due.
    pub fn advance(&mut self, mut micros: Micros) {
        loop {
            let step = self.vms.iter().filter_map(Vm::next_tick_in).fold(micros, Micros::min);
            self.world.borrow_mut().now += step;
            for vm in &mut self.vms {
                vm.pass_time(step);
                if let Some(reply) = &self.reply {
                    vm.answer_calls(Some(b"200"), &reply.to_bytes());
                }
            }
            micros -= step;
            if micros == 0 {
                return;
            }
        }
    }

    /// The reports sent since the last call.
    pub fn take_reports(&mut self) -> Vec<Report> {
        std::mem::take(&mut self.world.borrow_mut().reports)
    }

    /// Lets the counts so far be reported, and returns the sum of the reports not yet taken.
    pub fn settle(&mut self) -> Report {
        self.advance(3 * SECOND);
        let mut total = Report::default();
        self.take_reports().into_iter().for_each(|report| total.add_later(report));
        total
    }
}
