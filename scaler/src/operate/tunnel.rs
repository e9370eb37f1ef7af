//! `meshscale dashboard`: a browser cannot show a token, so this passes its requests on.

use std::net::Ipv4Addr;
use std::sync::Arc;

use axum::Router;
use axum::body::Body;
use axum::extract::State;
use axum::http::{HeaderMap, StatusCode, Uri};
use axum::response::{IntoResponse, Response};
use axum::routing::get;

use crate::connection::cause;
use crate::remote::{Remote, RemoteArgs};
use crate::server::{Share, bind, names_loopback, serve};

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    remote: RemoteArgs,
    /// The port on loopback. Unless set, a free one
    #[arg(long, default_value_t = 0)]
    port: u16,
}

pub async fn execute(args: Args) -> anyhow::Result<()> {
    let remote = Arc::new(args.remote.connect().await?);
    let listener = bind((Ipv4Addr::LOCALHOST, args.port).into(), "the browser").await?;
    super::say(format!("The dashboard is at http://{}/ until you press Ctrl-C.", listener.local_addr()?))?;
    serve(listener, Router::new().fallback(get(pass_on)).with_state(remote), Share::Eighth).await;
    Ok(())
}

async fn pass_on(State(remote): State<Arc<Remote>>, uri: Uri, headers: HeaderMap) -> Response {
    if !names_loopback(&headers) {
        return StatusCode::FORBIDDEN.into_response();
    }
    match remote.fetch(uri.path_and_query().map_or("/", |path| path.as_str())).await {
        Ok(response) => response.map(Body::from),
        Err(error) => (StatusCode::BAD_GATEWAY, cause(&error)).into_response(),
    }
}
