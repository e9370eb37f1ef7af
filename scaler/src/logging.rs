//! The log of a command that keeps running.

use tracing::Level;
use tracing_subscriber::filter::Targets;
use tracing_subscriber::layer::SubscriberExt;
use tracing_subscriber::util::SubscriberInitExt;

#[derive(Clone, Copy, Debug, PartialEq, Eq, clap::ValueEnum)]
enum LogFormat {
    Text,
    Json,
}

#[derive(Clone, Debug, clap::Args)]
pub struct LogArgs {
    /// How to write the log, which goes to standard error
    #[arg(long, value_name = "FORMAT", value_enum, default_value = "text")]
    log_format: LogFormat,
    /// error, warn, info, debug or trace
    #[arg(long, value_name = "LEVEL", default_value = "info")]
    log_level: Level,
}

impl LogArgs {
    pub fn start(&self) {
        // kube logs each failed call, which the scaler reports itself and less often.
        let libraries = (self.log_level == Level::TRACE).then_some(Level::DEBUG);
        let filter = Targets::new().with_default(libraries).with_target("meshscale", self.log_level);
        let format = tracing_subscriber::fmt::layer().with_writer(std::io::stderr).with_target(false);
        let logger = tracing_subscriber::registry().with(filter);
        match self.log_format {
            LogFormat::Text => logger.with(format).init(),
            LogFormat::Json => logger.with(format.json().flatten_event(true)).init(),
        }
    }
}
