//! Nothing traps the module or grows its memory past a bound.

use meshscale_host::{Attributes, CONFIGURATION, Proxy, SECOND};
use meshscale_report::{Reply, limits};
use proptest::collection::vec;
use proptest::prelude::*;
use proptest::sample::{Index, select};
use proptest::test_runner::RngSeed;

use crate::sidecar;

const MEMORY_BOUND: usize = 2 << 20;

#[derive(Clone, Debug)]
enum Step {
    Create(Attributes),
    Begin(Attributes),
    Notify(Index, &'static str, bool),
    Trailers(Index),
    Delete(Index),
    Finish(Index),
    Advance(u64),
    JumpClock(u64),
    Tick,
    Answer(Option<Vec<u8>>, Vec<u8>),
    Configure(Vec<u8>),
    ReplaceRoot,
    Faults(Vec<u32>),
}

/// Mostly values that mean something, else any bytes.
fn one_of(usual: &'static [&'static str]) -> impl Strategy<Value = Vec<u8>> {
    prop_oneof![
        12 => select(usual).prop_map(Vec::from),
        3 => vec(any::<u8>(), 0..20),
        1 => (any::<u8>(), 0..60_000usize).prop_map(|(byte, length)| vec![byte; length]),
    ]
}

fn attributes() -> impl Strategy<Value = Attributes> {
    let values = [
        (
            "xds.cluster_name",
            &["inbound|80||", "outbound|80||a.b.svc.cluster.local", "outbound|1|é|é", "|", ""][..],
        ),
        ("xds.listener_direction", &["\x01\0\0\0\0\0\0\0", "\x02\0\0\0\0\0\0\0"]),
        (":path", &["/", "/healthz", "/healthz/é"]),
        (":status", &["200", "200", "101", "403", "429", "503", "99999999999"]),
        ("content-type", &["text/html", "application/grpc", "text/event-stream"]),
        ("response.flags", &["\0\0\0\0\0\0\0\0", "\0\x40\0\0\0\0\0\0"]),
        ("grpc-status", &["0", "8"]),
        ("response.code_details", &["via_upstream", "rbac_access_denied"]),
    ];
    values.map(|(name, usual)| (Just(name), proptest::option::weighted(0.9, one_of(usual)))).prop_map(
        |values| {
            let present = values.into_iter().filter_map(|(name, value)| Some((name, value?)));
            present.fold(Attributes::default(), |attributes, (name, value)| attributes.with(name, value))
        },
    )
}

fn step() -> impl Strategy<Value = Step> {
    let events = select(&["request_headers", "request_body", "response_headers", "response_body"][..]);
    let reply = (vec(select(&["/healthz", "/", "", "é"][..]).prop_map(String::from), 0..2000), 0..3u32)
        .prop_map(|(ignore_paths, interval_seconds)| {
            Reply { ignore_paths, interval_seconds, longest_request_seconds: interval_seconds }.to_bytes()
        });
    let status = proptest::option::weighted(0.9, one_of(&["200", "200", "503"]));
    prop_oneof![
        2 => attributes().prop_map(Step::Create),
        10 => attributes().prop_map(Step::Begin),
        6 => (any::<Index>(), events, any::<bool>()).prop_map(|(index, event, is_last)| Step::Notify(index, event, is_last)),
        2 => any::<Index>().prop_map(Step::Trailers),
        2 => any::<Index>().prop_map(Step::Delete),
        6 => any::<Index>().prop_map(Step::Finish),
        6 => (0..2 * SECOND).prop_map(Step::Advance),
        1 => (any::<u64>(), 10..64u32).prop_map(|(bits, shift)| Step::JumpClock(bits >> shift)),
        2 => Just(Step::Tick),
        4 => (status, prop_oneof![reply, one_of(&[""])]).prop_map(|(status, body)| Step::Answer(status, body)),
        1 => one_of(&[r#"{"cluster":"x"}"#, r#"{"cluster":"\u12"}"#, "[[[[", "{"]).prop_map(Step::Configure),
        1 => Just(Step::ReplaceRoot),
        3 => vec(prop_oneof![Just(0), 1..14u32], 0..30).prop_map(Step::Faults),
    ]
}

/// Plays steps on the VMs that they name, and returns the requests left open on each.
fn play(proxy: &mut Proxy, steps: Vec<(usize, Step)>) -> [Vec<u32>; 3] {
    let mut all_open = [vec![], vec![], vec![]];
    proxy.reply = None;
    for (number, step) in steps {
        let (vm, open) = (&mut proxy.vms[number], &mut all_open[number]);
        match step {
            Step::Create(attributes) => open.push(vm.create_request(attributes)),
            Step::Begin(attributes) => open.push(vm.begin(attributes)),
            Step::Notify(..) | Step::Trailers(_) | Step::Delete(_) | Step::Finish(_) if open.is_empty() => {}
            Step::Notify(index, event, is_last) => vm.notify(*index.get(open), event, is_last),
            Step::Trailers(index) => vm.send_trailers(*index.get(open)),
            Step::Delete(index) => vm.delete(open.swap_remove(index.index(open.len()))),
            Step::Finish(index) => vm.finish(open.swap_remove(index.index(open.len()))),
            Step::Advance(micros) => proxy.advance(micros),
            Step::JumpClock(now) => proxy.world.borrow_mut().now = now,
            Step::Tick => drop(vm.call("proxy_on_tick", &[vm.roots[0]])),
            Step::Answer(status, body) => vm.answer_calls(status.as_deref(), &body),
            Step::Configure(configuration) => vm.configure(vm.roots[0], &configuration),
            Step::ReplaceRoot => {
                vm.delete(vm.roots[0]);
                vm.add_root(CONFIGURATION);
            }
            Step::Faults(faults) => proxy.world.borrow_mut().faults = faults.into(),
        }
    }
    all_open
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), cases: 128, ..ProptestConfig::default() })]

    #[test]
    fn random_callbacks_errors_and_bytes_never_trap_or_grow_memory(
        kind in select(&["sidecar", "router"][..]),
        steps in vec((0..3usize, step()), 0..300),
    ) {
        let mut proxy = Proxy::new(kind, "front-1", 3);
        play(&mut proxy, steps);
        prop_assert!(proxy.vms.iter_mut().all(|vm| vm.memory_bytes() <= MEMORY_BOUND));
    }

    #[test]
    fn callbacks_in_any_order_leave_nothing_open(mut steps in vec((0..3usize, step()), 0..200)) {
        steps.retain(|(_, step)| !matches!(step, Step::Faults(_)));
        let mut proxy = sidecar();
        let all_open = play(&mut proxy, steps);
        for (vm, open) in proxy.vms.iter_mut().zip(all_open) {
            open.into_iter().for_each(|request| vm.delete(request));
        }
        proxy.reply = Some(Reply::default());
        proxy.advance(10 * SECOND);
        proxy.settle();
        proxy.vms[0].serve(Attributes::inbound());
        let total = proxy.settle();
        prop_assert_eq!((total.inbound.in_flight, total.inbound.streams, total.callees.len()), (0, 0, 0));
        prop_assert_eq!(total.in_hand_table().rows().next().map(|row| (row.depth, row.requests)), Some((0, 1)));
    }
}

#[test]
fn memory_is_flat_under_endless_names_and_a_stalled_scaler() {
    let mut proxy = Proxy::new("router", "gateway-1", 1);
    proxy.reply = None;
    let mut sizes = Vec::new();
    for number in 0..100_000 {
        proxy.vms[0]
            .serve(Attributes::outbound(&format!("host-{number:0>200}")).with(":path", format!("/{number}")));
        if number % 1_000 == 0 {
            proxy.advance(SECOND);
            sizes.push(proxy.vms[0].memory_bytes());
            assert!(proxy.world.borrow().shared_bytes() < limits::REPORT_BYTES);
        }
    }
    assert!(sizes[99] <= MEMORY_BOUND && sizes[99] <= sizes[30] + (1 << 16), "{sizes:?}");
}

#[test]
fn a_busy_worker_stays_within_the_bound() {
    let mut proxy = sidecar();
    let mut open: Vec<u32> = (0..5_000).map(|_| proxy.vms[1].begin(Attributes::inbound())).collect();
    for _ in 0..300 {
        let callees =
            (0..limits::CALLEES_PER_WORKER).map(|number| Attributes::outbound(&format!("s{number}")));
        let calls: Vec<u32> = callees.map(|attributes| proxy.vms[1].begin(attributes)).collect();
        proxy.advance(100);
        calls.into_iter().for_each(|call| proxy.vms[1].finish(call));
    }
    open.drain(..).for_each(|request| proxy.vms[1].finish(request));
    assert_eq!(proxy.settle().callees.len(), limits::CALLEES_PER_WORKER);
    let memory = proxy.vms[1].memory_bytes();
    println!("idle: {} bytes; busy: {memory} bytes", proxy.vms[2].memory_bytes());
    assert!(memory <= MEMORY_BOUND);
}
