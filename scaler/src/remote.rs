//! Reaches the running scaler through the user's kubeconfig.

use std::net::SocketAddr;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, anyhow, ensure};
use axum::body::{Body, Bytes};
use axum::http::header::{AUTHORIZATION, HOST};
use axum::http::{Request, Response, StatusCode};
use http_body_util::{BodyExt, Limited};
use hyper_util::rt::TokioIo;
use k8s_openapi::api::authentication::v1::TokenRequest;
use k8s_openapi::api::coordination::v1::Lease;
use k8s_openapi::api::core::v1::{Pod, ServiceAccount};
use kube::api::PostParams;
use kube::{Api, Client, ResourceExt};
use serde::de::DeserializeOwned;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::sync::Mutex;

use crate::connection::{ConnectionArgs, status_code, within};
use crate::names::HTTP_ADDRESS;

const DEFAULT_NAMESPACE: &str = "meshscale-system";
pub const TIMEOUT: Duration = Duration::from_secs(20);
/// The shortest that Kubernetes grants.
const TOKEN_LIFE: Duration = Duration::from_secs(600);
/// A Lease that was renewed this long before another is one that an uninstall left behind.
const ABANDONED_AFTER_SECONDS: i64 = 15;
const MAX_ANSWER_BYTES: usize = 256 << 20;

#[derive(Clone, clap::Args)]
pub struct RemoteArgs {
    #[command(flatten)]
    connection: ConnectionArgs,
    /// The workloads' namespace. Unless set: the context's
    #[arg(short, long)]
    pub namespace: Option<String>,
    /// Where the scaler is installed. Unless set: meshscale-system, the workloads' namespace, or the context's
    #[arg(long, value_name = "NAMESPACE", env = "MESHSCALE_SCALER_NAMESPACE")]
    scaler_namespace: Option<String>,
    /// The scaler's `--name`, where several share the mesh
    #[arg(long, value_name = "NAME", default_value = "meshscale", env = "MESHSCALE_SCALER_NAME")]
    pub scaler_name: String,
    /// A Kubernetes token to show to the scaler. Unless set, one is requested for the scaler's own account
    #[arg(long, env = "MESHSCALE_TOKEN", hide_env_values = true)]
    token: Option<String>,
}

pub struct Remote {
    pub args: RemoteArgs,
    pub client: Client,
    /// The workloads'.
    pub namespace: String,
    pub scaler_namespace: String,
    cluster_is_local: bool,
    /// The last token that was requested, and when.
    granted: Mutex<Option<(String, Instant)>>,
}

impl RemoteArgs {
    pub async fn connect(self) -> Result<Remote> {
        let config = self.connection.config().await?;
        let cluster_is_local = matches!(config.cluster_url.host(), Some("127.0.0.1" | "localhost" | "[::1]"));
        let client = Client::try_from(config)?;
        let namespace = self.namespace.clone().unwrap_or_else(|| client.default_namespace().into());
        let mut places = vec![DEFAULT_NAMESPACE, &namespace, client.default_namespace()];
        places = self.scaler_namespace.as_deref().map_or(places, |only| vec![only]);
        places.dedup();
        let (mut found, mut refusal) = (Vec::new(), None);
        for place in &places {
            match within(TIMEOUT, Api::<Lease>::namespaced(client.clone(), place).get(&self.scaler_name))
                .await
            {
                Ok(lease) => {
                    let renewed =
                        lease.spec.and_then(|spec| spec.renew_time).map_or(0, |it| it.0.as_second());
                    found.push((place.to_string(), renewed));
                }
                Err(error) if status_code(&error) == Some(404) => {}
                Err(error) if status_code(&error) == Some(403) => refusal = Some(error),
                Err(error) => return Err(error.context("cannot reach the cluster")),
            }
        }
        let latest = found.iter().map(|(_, renewed)| *renewed).max().unwrap_or_default();
        let live = found.into_iter().find(|(_, renewed)| latest - renewed < ABANDONED_AFTER_SECONDS);
        let Some((scaler_namespace, _)) = live else {
            let none = format!("found no scaler's Lease in {}", places.join(" or "));
            return Err(match refusal {
                Some(refusal) => {
                    refusal.context(format!("{none} (if it is elsewhere, pass --scaler-namespace)"))
                }
                None => anyhow!(
                    "{none}; pass --scaler-namespace or --scaler-name, or see in its log why it has not started"
                ),
            });
        };
        Ok(Remote {
            args: self,
            client,
            namespace,
            scaler_namespace,
            cluster_is_local,
            granted: Mutex::default(),
        })
    }
}

impl Remote {
    pub async fn get<T: DeserializeOwned>(&self, path: &str) -> Result<T> {
        let response = self.fetch(path).await?;
        let (status, body) = (response.status(), response.body());
        let text = || String::from_utf8_lossy(body).trim().to_owned();
        ensure!(status != StatusCode::UNPROCESSABLE_ENTITY, text());
        ensure!(status.is_success(), "the scaler answered {status}: {}", text());
        serde_json::from_slice(body).context("cannot read the scaler's answer; is it of this version?")
    }

    /// What the scaler has learned of one application, with this much of its load's history.
    pub async fn scenario(&self, entry: Option<&str>, history: Duration) -> Result<String> {
        let query = form_urlencoded::Serializer::new(String::new())
            .append_pair("namespace", &self.namespace)
            .append_pair("orElsewhere", &self.args.namespace.is_none().to_string())
            .append_pair("seconds", &history.as_secs().to_string())
            .extend_pairs(entry.map(|entry| ("entry", entry)))
            .finish();
        self.get(&format!("/api/v1/scenario?{query}")).await
    }

    /// Asks whichever replica leads now.
    pub async fn fetch(&self, path: &str) -> Result<Response<Bytes>> {
        within(TIMEOUT, self.ask_the_leader(path)).await
    }

    async fn ask_the_leader(&self, path: &str) -> Result<Response<Bytes>> {
        let lease = self.api::<Lease>().get(&self.args.scaler_name).await?;
        let holder = lease.spec.as_ref().and_then(|spec| spec.holder_identity.as_deref()?.rsplit_once('_'));
        let (pod, _) = holder.context("no scaler leads; check that its pods run")?;
        let address: SocketAddr =
            lease.annotations().get(HTTP_ADDRESS).context("the Lease names no port")?.parse()?;
        if address.ip().is_loopback() && self.cluster_is_local {
            let stream = tokio::net::TcpStream::connect(address).await.context("cannot reach the scaler")?;
            return exchange(stream, path, self.args.token.as_deref()).await;
        }
        let pods = self.api::<Pod>();
        let token = match &self.args.token {
            Some(token) => token.clone(),
            None => self.token_of(pod).await?,
        };
        let mut forwarder =
            pods.portforward(pod, &[address.port()]).await.context("cannot port-forward to the leader")?;
        let response =
            exchange(forwarder.take_stream(address.port()).context("no stream")?, path, Some(&token)).await;
        forwarder.abort();
        response
    }

    /// The user's own credentials are never sent: whoever controls that pod could then use them.
    async fn token_of(&self, pod: &str) -> Result<String> {
        let mut last = self.granted.lock().await;
        if let Some((token, _)) = last.as_ref().filter(|(_, at)| at.elapsed() < TOKEN_LIFE / 2) {
            return Ok(token.clone());
        }
        let pod = self.api::<Pod>().get(pod).await.context("cannot find the leader's pod")?;
        let account = pod.spec.and_then(|spec| spec.service_account_name).unwrap_or_default();
        let request: TokenRequest = serde_json::from_value(
            serde_json::json!({"spec": {"audiences": [], "expirationSeconds": TOKEN_LIFE.as_secs()}}),
        )?;
        let granted = self
            .api::<ServiceAccount>()
            .create_token_request(&account, &PostParams::default(), &request)
            .await;
        let granted = granted
            .context("cannot get a token for the scaler's account; pass one of your own with --token")?;
        let token =
            serde_json::json!(granted)["status"]["token"].as_str().context("no token was granted")?.into();
        Ok(last.insert((token, Instant::now())).0.clone())
    }

    /// Objects in the scaler's namespace.
    pub fn api<K>(&self) -> Api<K>
    where
        K: kube::Resource<DynamicType = (), Scope = k8s_openapi::NamespaceResourceScope>,
    {
        Api::namespaced(self.client.clone(), &self.scaler_namespace)
    }
}

async fn exchange(
    stream: impl AsyncRead + AsyncWrite + Unpin + Send + 'static,
    path: &str,
    token: Option<&str>,
) -> Result<Response<Bytes>> {
    let (mut sender, connection) = hyper::client::conn::http1::handshake(TokioIo::new(stream)).await?;
    tokio::spawn(connection);
    let mut request = Request::get(path).header(HOST, "localhost");
    if let Some(token) = token {
        request = request.header(AUTHORIZATION, format!("Bearer {}", token.trim()));
    }
    let (head, body) = sender.send_request(request.body(Body::empty())?).await?.into_parts();
    let body = Limited::new(body, MAX_ANSWER_BYTES).collect().await.map_err(anyhow::Error::from_boxed)?;
    Ok(Response::from_parts(head, body.to_bytes()))
}
