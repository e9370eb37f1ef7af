//! The CPU that each filter adds to a request through a one-worker Envoy, in shuffled rounds.

use std::io::{Read, Write};
use std::net::{Ipv4Addr, TcpListener, TcpStream};

use anyhow::{Context, Result, ensure};
use meshscale_report::Role;
use meshscale_testbed::collector::Collector;
use meshscale_testbed::envoy::{Envoy, Launch};
use meshscale_testbed::istio::{Endpoints, Patches, Proxy, type_url};
use meshscale_testbed::tools;
use rand::SeedableRng;
use rand::seq::SliceRandom;
use serde_json::{Value, json};

/// One Envoy differs from the next by up to a microsecond, so each filter gets several in turn.
const LAUNCHES: usize = 9;
const ROUNDS: usize = 15;
const CONNECTIONS: usize = 8;
const REQUESTS_EACH: usize = 250;
const REQUEST: &[u8] = b"GET /cart HTTP/1.1\r\nhost: cart\r\nuser-agent: measure\r\naccept: */*\r\n\r\n";
const RESPONSE: &[u8] = b"HTTP/1.1 200 OK\r\ncontent-type: text/plain\r\ncontent-length: 4\r\n\r\ndone";
/// At most this many times what the empty filter adds.
const GOAL: f64 = 1.9;

/// CPU microseconds for a request in each round, inbound and outbound.
type Rounds = [Vec<f64>; 2];

fn filters(reports_port: u16) -> Result<[(&'static str, Patches); 5]> {
    let shipped = Patches::shipped(reports_port)?;
    let mut unrestricted = shipped.clone();
    unrestricted.plugin()["capability_restriction_config"].take();
    let mut empty = unrestricted.clone();
    empty.set_module(&std::fs::read(tools::module("examples/empty.wasm")?)?);
    let lua = json!({"name": "lua", "typed_config": {
        "@type": type_url("extensions.filters.http.lua.v3.Lua"),
        "default_source_code": {"inline_string": include_str!("rival.lua")},
    }});
    Ok([
        ("no filter", Patches { http_filter: Value::Null, ..shipped.clone() }),
        ("empty, on the SDK", empty),
        ("Lua", Patches { http_filter: lua, ..shipped.clone() }),
        ("meshscale", shipped),
        ("meshscale as a WasmPlugin", unrestricted),
    ])
}

pub async fn measure() -> Result<bool> {
    println!("Envoy's CPU time for a request, in µs: the median of {} shuffled rounds", LAUNCHES * ROUNDS);
    let (collector, application_port) = (Collector::start().await?, start_application()?);
    let filters = filters(collector.port)?;
    let mut rounds = vec![Rounds::default(); filters.len()];
    let mut random = rand_pcg::Pcg64::seed_from_u64(1);
    for launches in 1..=LAUNCHES {
        let mut envoys = Vec::new();
        for (_, patches) in &filters {
            envoys.push(start_envoy(patches, application_port).await?);
        }
        let mut turns: Vec<_> = (0..envoys.len()).flat_map(|index| [(index, 0), (index, 1)]).collect();
        for _ in 0..ROUNDS {
            turns.shuffle(&mut random);
            for &(index, direction) in &turns {
                rounds[index][direction].push(time_round(&envoys[index], direction).await?);
            }
        }
        let measured = (2 * launches * ROUNDS * CONNECTIONS * REQUESTS_EACH) as u64;
        collector
            .total_when("both forms to count every request", |total| total.inbound.successes() == measured)
            .await?;
        ensure!(!envoys[2].process.log().contains("script log"), "the Lua filter failed");
    }

    let [inbound, outbound] = rounds[0].clone().map(median);
    println!("{:<28}{:>9}{:>10}{:>8}", "", "inbound", "outbound", "mean");
    println!("{:<28}{inbound:>9.1}{outbound:>10.1}{:>8.1}", filters[0].0, inbound.midpoint(outbound));
    let mut added = Vec::new();
    for ((name, _), own) in filters.iter().zip(&rounds).skip(1) {
        let [inbound, outbound] = [0, 1].map(|direction| {
            let pairs = own[direction].iter().zip(&rounds[0][direction]);
            median(pairs.map(|(with, without)| with - without).collect())
        });
        let mean = inbound.midpoint(outbound);
        added.push(mean);
        println!("{name:<28}{inbound:>+9.1}{outbound:>+10.1}{mean:>+8.1}  {:.2} × empty", mean / added[0]);
    }
    println!("Goal: meshscale adds at most {GOAL} × empty, and less than Lua.");
    Ok(added[2] <= GOAL * added[0] && added[2] < added[1])
}

async fn start_envoy(patches: &Patches, application_port: u16) -> Result<Envoy> {
    let services = Endpoints::from([("cart".into(), vec![application_port])]);
    let proxy = Proxy { application_port, ..Proxy::new(Role::Sidecar, "shop", "front-1")? };
    let mut launch = Launch::new(proxy, patches, &services)?;
    launch.workers = 1;
    launch.start().await
}

async fn time_round(envoy: &Envoy, direction: usize) -> Result<f64> {
    let port = [envoy.proxy.inbound_port, envoy.proxy.outbound_port][direction];
    let before = cpu_micros(envoy)?;
    tokio::task::spawn_blocking(move || send_requests(port)).await??;
    Ok((cpu_micros(envoy)? - before) / (CONNECTIONS * REQUESTS_EACH) as f64)
}

fn median(mut values: Vec<f64>) -> f64 {
    values.sort_by(f64::total_cmp);
    values[values.len() / 2]
}

fn cpu_micros(envoy: &Envoy) -> Result<f64> {
    let threads =
        std::fs::read_dir(format!("/proc/{}/task", envoy.process.id())).context("this needs Linux")?;
    let mut nanos = 0.0;
    for thread in threads {
        let statistics = std::fs::read_to_string(thread?.path().join("schedstat"))?;
        nanos += statistics.split(' ').next().unwrap_or_default().parse::<f64>()?;
    }
    Ok(nanos / 1000.0)
}

/// The client and the application use bare sockets, so that they take little of the machine.
fn read_until(connection: &mut TcpStream, ending: &[u8]) -> Result<()> {
    let (mut buffer, mut length) = ([0; 2048], 0);
    while !buffer[..length].ends_with(ending) {
        let count = connection.read(&mut buffer[length..])?;
        ensure!(count > 0, "the connection closed after {:?}", String::from_utf8_lossy(&buffer[..length]));
        length += count;
    }
    Ok(())
}

fn start_application() -> Result<u16> {
    let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0))?;
    let port = listener.local_addr()?.port();
    std::thread::spawn(move || {
        for mut connection in listener.incoming().flatten() {
            std::thread::spawn(move || {
                while read_until(&mut connection, b"\r\n\r\n").is_ok()
                    && connection.write_all(RESPONSE).is_ok()
                {}
            });
        }
    });
    Ok(port)
}

fn send_requests(port: u16) -> Result<()> {
    let connect = |_| TcpStream::connect((Ipv4Addr::LOCALHOST, port));
    let mut connections = (0..CONNECTIONS).map(connect).collect::<Result<Vec<_>, _>>()?;
    for connection in &mut connections {
        connection.set_read_timeout(Some(meshscale_testbed::process::DEADLINE))?;
    }
    for _ in 0..REQUESTS_EACH {
        connections.iter_mut().try_for_each(|connection| connection.write_all(REQUEST))?;
        connections.iter_mut().try_for_each(|connection| read_until(connection, b"\r\n\r\ndone"))?;
    }
    Ok(())
}
