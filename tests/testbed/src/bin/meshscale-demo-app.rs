//! One pod of the demo application.

use clap::Parser;
use meshscale_testbed::application::Service;

#[derive(Parser)]
struct Arguments {
    #[arg(long)]
    port: u16,
    /// The sidecar's outbound port.
    #[arg(long)]
    proxy_port: u16,
    /// The service, as JSON.
    service: String,
}

#[tokio::main(flavor = "current_thread")]
async fn main() -> anyhow::Result<()> {
    let arguments = Arguments::parse();
    serde_json::from_str::<Service>(&arguments.service)?.serve(arguments.port, arguments.proxy_port).await
}
