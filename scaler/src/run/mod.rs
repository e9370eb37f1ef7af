//! `meshscale run`: takes reports, decides and resizes.

mod access;
mod admission;
mod agent_tokens;
mod agents;
mod api;
mod args;
mod checkpoint;
mod checkup;
mod events;
mod health;
mod history;
mod identity;
mod intake;
mod leadership;
mod lease;
mod long_requests;
mod metrics;
mod notices;
mod pause_watch;
mod peer_key;
mod peer_port;
mod peers;
mod receiving;
mod recollection;
mod refusal;
mod removals;
mod resizer;
mod rounds;
mod scale;
mod scaler;
mod summary;
mod term;
mod writer;

use std::process::ExitCode;
use std::sync::Arc;
use std::time::Duration;

use tokio::signal::unix::{SignalKind, signal};
use tokio::sync::watch;
use tokio::task::JoinSet;
use tokio::time::{sleep, timeout};
use tracing::{info, warn};

pub use self::args::Args;
use self::lease::Addresses;
use self::scaler::Scaler;
use crate::server::{self, Share};

/// For each of releasing the Lease and passing on the last reports.
const HAND_OVER_TIMEOUT: Duration = Duration::from_secs(3);

pub fn execute(args: Args) -> anyhow::Result<ExitCode> {
    args.check()?;
    args.log.start();
    crate::connection::block_on(run(args))?;
    Ok(ExitCode::SUCCESS)
}

async fn run(args: Args) -> anyhow::Result<()> {
    let (mut terminate, mut interrupt) = (signal(SignalKind::terminate())?, signal(SignalKind::interrupt())?);
    let config = args.connection.config().await?;
    let scaler = Arc::new(Scaler::new(args, config)?);
    let (stopping, retiring) = (watch::Sender::new(false), watch::Sender::new(false));

    let (mut services, mut leader_tasks) = (JoinSet::new(), JoinSet::new());
    let addresses = listen(&scaler, &mut services).await?;
    let namespaces = scaler.args.namespaces.iter().cloned().collect();
    services.spawn(crate::watch::run(scaler.client.clone(), namespaces, scaler.index.clone()));
    services.spawn(pause_watch::run(scaler.clone()));
    services.spawn(lease::run(scaler.clone(), addresses, retiring.subscribe()));
    leader_tasks.spawn(rounds::run(scaler.clone(), stopping.subscribe()));
    leader_tasks.spawn(term::run(scaler.clone(), stopping.subscribe()));

    tokio::select! {
        _ = terminate.recv() => {}
        _ = interrupt.recv() => {}
        Some(ended) = services.join_next() => anyhow::bail!("a task ended: {ended:?}"),
        Some(ended) = leader_tasks.join_next() => anyhow::bail!("a task ended: {ended:?}"),
    }
    info!("stopping");
    stopping.send_replace(true);
    leader_tasks.join_all().await;
    retiring.send_replace(true);
    timeout(HAND_OVER_TIMEOUT, scaler.leadership.subscribe().wait_for(|it| it.term().is_none())).await.ok();
    let last_reports = async {
        while addresses.peer.is_some() && !scaler.admission.is_idle() {
            sleep(Duration::from_millis(20)).await;
        }
    };
    timeout(HAND_OVER_TIMEOUT, last_reports).await.ok();
    Ok(())
}

async fn listen(scaler: &Arc<Scaler>, services: &mut JoinSet<()>) -> anyhow::Result<Addresses> {
    let args = &scaler.args;
    let reports = server::bind(args.reports_address, "reports").await?;
    let http = server::bind(args.http_address, "the API").await?;
    if let Some(address) = args.agent_address {
        services.spawn(server::serve(
            server::bind(address, "agents").await?,
            agents::routes(scaler.clone()),
            Share::Eighth,
        ));
    }
    let mut peer_address = None;
    if let Some(ip) = args.peer_ip {
        let listener = server::bind((ip, args.peer_port).into(), "other replicas").await?;
        peer_address = Some(listener.local_addr()?);
        let scaler = scaler.clone();
        services.spawn(async move {
            peer_key::fetch(&scaler).await;
            server::serve(listener, peer_port::routes(scaler), Share::Eighth).await;
        });
    }
    info!(
        version = env!("CARGO_PKG_VERSION"),
        cluster = %scaler.config.cluster_url,
        reports = %reports.local_addr()?,
        http = %http.local_addr()?,
        peers = peer_address.map(|address| address.to_string()),
        "listening"
    );
    if args.trust_unauthenticated_reports {
        warn!("reports need no identity: anyone who can reach their port can resize workloads");
    }
    let addresses = Addresses { http: http.local_addr()?, peer: peer_address };
    services.spawn(server::serve(reports, intake::routes(scaler.clone()), Share::Half));
    services.spawn(server::serve(http, api::routes(scaler.clone()), Share::Eighth));
    Ok(addresses)
}
