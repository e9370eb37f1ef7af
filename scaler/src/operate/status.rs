//! `meshscale status`.

use std::io::{IsTerminal, Write};
use std::time::Duration;

use super::{Selection, say};
use crate::insight::{COLUMNS, Row, estimate, pauses};
use crate::output::{Format, print_json};
use crate::remote::Remote;

const WATCH_INTERVAL: Duration = Duration::from_secs(2);
const CLEAR_SCREEN: &str = "\x1b[H\x1b[2J";

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    selection: Selection,
    /// Print it again every two seconds
    #[arg(short, long)]
    watch: bool,
}

pub async fn execute(Args { selection, watch }: Args) -> anyhow::Result<()> {
    let remote = selection.connect().await?;
    loop {
        match remote.get::<Vec<Row>>("/api/v1/status").await {
            Ok(rows) => {
                if watch && std::io::stdout().is_terminal() {
                    write!(std::io::stdout(), "{CLEAR_SCREEN}")?;
                }
                print(&selection, &remote, rows, watch)?;
            }
            // A change of leader is no reason to stop watching.
            Err(error) if watch => eprintln!("error: {}", crate::connection::cause(&error)),
            Err(error) => return Err(error),
        }
        if !watch {
            return Ok(());
        }
        tokio::time::sleep(WATCH_INTERVAL).await;
    }
}

fn print(selection: &Selection, remote: &Remote, mut rows: Vec<Row>, watch: bool) -> anyhow::Result<()> {
    rows.retain(|row| selection.covers(remote, &row.workload.namespace));
    if selection.output == Format::Json {
        // While watching, a line for each look lets a reader take them as they come.
        return if watch { Ok(say(serde_json::to_string(&rows)?)?) } else { print_json(&rows) };
    }
    if rows.is_empty() {
        let place = if selection.all_namespaces {
            "any namespace".into()
        } else {
            format!("{}; try -n or -A", remote.namespace)
        };
        eprintln!("The scaler sees no workload in {place}.");
        return Ok(());
    }
    let first_column = usize::from(!selection.all_namespaces);
    let mut table = comfy_table::Table::new();
    table
        .load_preset(comfy_table::presets::NOTHING)
        .set_header(["NAMESPACE", "NAME"].into_iter().chain(COLUMNS).skip(first_column));
    for row in &rows {
        let id = &row.workload;
        let kind =
            if *id.kind == *"Deployment" { String::new() } else { format!("{}/", id.kind.to_lowercase()) };
        table.add_row(
            [id.namespace.to_string(), format!("{kind}{}", id.name)]
                .into_iter()
                .chain(row.cells())
                .skip(first_column),
        );
    }
    for column in table.column_iter_mut() {
        column.set_padding((0, 3));
    }
    say(table.trim_fmt())?;
    pauses(&rows).iter().try_for_each(|sentence| say(format!("\n{sentence}")))?;
    let troubled = rows.iter().filter(|row| row.trouble.is_some()).count();
    if troubled > 0 {
        say(format!(
            "\n{troubled} in trouble: `meshscale explain NAME` says why, and `meshscale doctor` has fixes."
        ))?;
    }
    Ok(estimate(&rows).map_or(Ok(()), |estimate| say(format!("\n{estimate}")))?)
}
