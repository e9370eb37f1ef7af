//! Bayesian ridge against simpler forecasts of each minute's mean rate, five minutes ahead.
//!
//! `cargo run --release -p meshscale-sim --example forecasts -- TRACE.csv...`

use std::collections::BTreeMap;
use std::path::PathBuf;

use meshscale_sim::papers::RidgeForecast;
use meshscale_sim::read_trace;

const AHEAD: usize = 5;
/// Minutes that the moving mean and the straight line look back over. Scoring begins after twice this.
const SPAN: usize = 10;

fn mean(values: &[f64]) -> f64 {
    values.iter().sum::<f64>() / values.len() as f64
}

/// Least squares over the values, carried on.
fn straight_line(values: &[f64]) -> f64 {
    let middle = (values.len() - 1) as f64 / 2.0;
    let offsets = || (0..values.len()).map(|index| index as f64 - middle);
    let slope = offsets().zip(values).map(|(offset, value)| offset * value).sum::<f64>()
        / offsets().map(|offset| offset * offset).sum::<f64>();
    (mean(values) + slope * (middle + AHEAD as f64)).max(0.0)
}

fn main() -> Result<(), String> {
    println!("Mean squared error, over that of repeating the last minute");
    println!(
        "{:24} {:>8} {:>12} {:>14} {:>15}",
        "trace", "minutes", "moving mean", "straight line", "Bayesian ridge"
    );
    for path in std::env::args_os().skip(1).map(PathBuf::from) {
        let mut by_minute = BTreeMap::<u64, Vec<f64>>::new();
        for (second, rate) in
            read_trace(&path, None).map_err(|cause| format!("{}: {cause}", path.display()))?
        {
            by_minute.entry((second / 60.0) as u64).or_default().push(rate);
        }
        let minutes: Vec<f64> = by_minute.values().map(|rates| mean(rates)).collect();
        let mut ridge = RidgeForecast::new(AHEAD);
        let mut squares = [0.0; 4];
        for (now, &actual) in minutes.iter().skip(AHEAD).enumerate() {
            let learned = ridge.advance(minutes[now]);
            if now >= 2 * SPAN {
                let recent = &minutes[now + 1 - SPAN..=now];
                let forecasts = [minutes[now], mean(recent), straight_line(recent), learned];
                squares
                    .iter_mut()
                    .zip(forecasts)
                    .for_each(|(sum, forecast)| *sum += (forecast - actual).powi(2));
            }
        }
        let [_, moving, line, ridge] = squares.map(|sum| sum / squares[0]);
        let name = path.file_stem().unwrap_or_default().to_string_lossy();
        println!("{name:24} {:>8} {moving:>12.2} {line:>14.2} {ridge:>15.2}", minutes.len());
    }
    Ok(())
}
