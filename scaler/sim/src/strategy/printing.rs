//! Prints a strategy as text that reads back as itself.

use std::fmt;
use std::time::Duration;

use meshscale_core::size::PerResource;
use meshscale_core::{Settings, Strategy as CoreStrategy};

use super::papers::{Ladder, Paper, Printed, Signal};
use super::spelling::{FAMILIES, FORECASTS, HPA_PER_SERVICE, SEARCHES, SIGNALS, TRAINING};
use super::{Family, KpaMetric, Setup, Strategy, Vertical};

impl fmt::Display for Strategy {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Exact(setup) => setup.fmt(formatter),
            Self::HpaPerService => formatter.write_str(HPA_PER_SERVICE),
            Self::Tuned(Family::Foresight) => write!(formatter, "foresight"),
            Self::Tuned(family) => write!(formatter, "{}:tuned", FAMILIES[*family as usize].1),
        }
    }
}

impl fmt::Display for Setup {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let seconds = |duration: &Duration| format!("{}s", duration.as_secs_f64());
        match self {
            Self::Fixed => write!(formatter, "fixed"),
            Self::Meshscale { strategy: CoreStrategy::Auto, settings, resize } => {
                let stages: Vec<_> = settings.without.iter().map(|stage| stage.name()).collect();
                let without = (!stages.is_empty()).then(|| format!("without={}", stages.join("+")));
                let options: Vec<_> = without.into_iter().chain(resize.map(resize_option)).collect();
                write!(formatter, "auto{}{}", if options.is_empty() { "" } else { ":" }, options.join(","))
            }
            Self::Meshscale { settings, .. } if *settings == Settings::default() => {
                write!(formatter, "microscaler")
            }
            Self::Meshscale { settings, .. } => {
                let (window, detection) =
                    (&settings.microscaler_window, &settings.microscaler_detection_window);
                write!(formatter, "microscaler:window={},detection={}", seconds(window), seconds(detection))
            }
            Self::Hpa { target, hold, by_service } => {
                write!(formatter, "hpa:target={target},hold={}", seconds(hold))?;
                by_service.iter().try_for_each(|(name, target)| write!(formatter, ",target.{name}={target}"))
            }
            Self::Keda { target, hold, latency } => {
                let latency = latency.map(|latency| format!(",latency={}", seconds(&latency)));
                write!(
                    formatter,
                    "keda:target={target},hold={}{}",
                    seconds(hold),
                    latency.unwrap_or_default()
                )
            }
            Self::Kpa { target, panic, metric, delay } => {
                let metric = if *metric == KpaMetric::Concurrency { ",metric=concurrency" } else { "" };
                let delay = (!delay.is_zero()).then(|| format!(",delay={}", seconds(delay)));
                write!(formatter, "kpa:target={target},panic={panic}{metric}{}", delay.unwrap_or_default())
            }
            Self::Paper(paper @ (Paper::Local(ladder) | Paper::Global(ladder))) => {
                let name = if matches!(paper, Paper::Local(_)) { "local" } else { "global" };
                let Ladder { signal, margin, band, step, season_seconds } = *ladder;
                write!(
                    formatter,
                    "{name}:signal={},margin={margin},band={band},step={step}",
                    SIGNALS[signal as usize].1
                )?;
                if signal == Signal::Reactive {
                    Ok(())
                } else {
                    write!(formatter, ",season={season_seconds}s")
                }
            }
            Self::Paper(Paper::Printed(Printed { search, floor })) => {
                write!(formatter, "printed:search={},floor={floor}", SEARCHES[*search as usize].1)
            }
            Self::Paper(Paper::Threshold { target, forecasts }) => {
                write!(
                    formatter,
                    "threshold:target={target},forecast={}",
                    FORECASTS[usize::from(*forecasts)].1
                )
            }
            Self::Vertical(Vertical::K8sCpu { target, is_fast }) => {
                write!(formatter, "k8s-cpu{}:target={target}", if *is_fast { "-fast" } else { "" })
            }
            Self::Vertical(Vertical::Captains { light, heavy }) => {
                write!(formatter, "autothrottle:light={light},heavy={heavy}")
            }
            Self::Vertical(Vertical::Autothrottle { training: TRAINING }) => {
                write!(formatter, "autothrottle")
            }
            Self::Vertical(Vertical::Autothrottle { training }) => {
                write!(formatter, "autothrottle:training={}", seconds(training))
            }
            Self::Vertical(Vertical::PreHvpa { target }) => write!(formatter, "pre-hvpa:target={target}"),
            Self::Vertical(Vertical::HpaVpa { target, resize }) => {
                write!(formatter, "hpa-vpa:target={target},{}", resize_option(*resize))
            }
            Self::Foresight { budget } => write!(formatter, "foresight:budget={budget}"),
        }
    }
}

fn resize_option(resize: PerResource<bool>) -> String {
    format!(
        "resize={}",
        [["off", "memory"], ["cpu", "cpu+memory"]][usize::from(resize.cpu)][usize::from(resize.memory)]
    )
}
