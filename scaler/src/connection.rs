//! Finding the cluster, as kubectl does.

use std::path::PathBuf;

use anyhow::Context;
use kube::Config;
use kube::config::{KubeConfigOptions, Kubeconfig};

#[derive(Clone, Debug, clap::Args)]
pub struct ConnectionArgs {
    /// The kubeconfig to use. Unless set: $KUBECONFIG, ~/.kube/config, then the pod's service account
    #[arg(long, value_name = "FILE")]
    kubeconfig: Option<PathBuf>,
    /// The kubeconfig's context to use
    #[arg(long, value_name = "NAME")]
    context: Option<String>,
}

impl ConnectionArgs {
    pub async fn config(&self) -> anyhow::Result<Config> {
        let options = KubeConfigOptions { context: self.context.clone(), ..KubeConfigOptions::default() };
        let config = match &self.kubeconfig {
            Some(path) => Config::from_custom_kubeconfig(Kubeconfig::read_from(path)?, &options).await,
            None if self.context.is_some() => Config::from_kubeconfig(&options).await,
            None => return Config::infer().await.context("found no cluster; pass --kubeconfig"),
        };
        config.context("cannot use the kubeconfig")
    }
}

/// The HTTP status with which the API server refused a call.
pub fn status_code(error: &anyhow::Error) -> Option<u16> {
    refusal(error).map(|status| status.code)
}

/// A failed call in one line: kube's own text for a refusal repeats the whole response.
pub fn cause(error: &anyhow::Error) -> String {
    let Some(status) = refusal(error) else {
        // Many errors repeat the text of their source.
        let texts = error.chain().map(ToString::to_string);
        return texts
            .reduce(|line, text| if line.contains(&text) { line } else { format!("{line}: {text}") })
            .unwrap_or_default();
    };
    let context = error
        .chain()
        .take_while(|cause| !cause.is::<kube::Error>() && !cause.is::<kube::runtime::watcher::Error>());
    context.map(ToString::to_string).chain([status.message.clone()]).collect::<Vec<_>>().join(": ")
}

fn refusal(error: &anyhow::Error) -> Option<&kube::core::Status> {
    error.chain().find_map(|cause| match (cause.downcast_ref(), cause.downcast_ref()) {
        (Some(kube::Error::Api(status)), _)
        | (_, Some(kube::runtime::watcher::Error::WatchError(status))) => Some(&**status),
        _ => None,
    })
}

/// Bounds a call to the API server, whose client would wait for minutes.
pub async fn within<T, E: Into<anyhow::Error>>(
    limit: std::time::Duration,
    call: impl Future<Output = Result<T, E>>,
) -> anyhow::Result<T> {
    let outcome = tokio::time::timeout(limit, call).await;
    outcome.map_err(|_| anyhow::anyhow!("no answer in {limit:.1?}"))?.map_err(Into::into)
}

/// For a command that talks to the cluster.
pub fn block_on<T>(work: impl Future<Output = anyhow::Result<T>>) -> anyhow::Result<T> {
    tokio::runtime::Runtime::new()?.block_on(work)
}
