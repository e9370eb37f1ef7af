//! Reads strategies from text, such as `hpa:target=0.7,hold=300s`.

use std::ops::RangeInclusive;
use std::str::FromStr;
use std::time::Duration;

use meshscale_core::policy::parse_resize;
use meshscale_core::size::PerResource;
use meshscale_core::{Settings, Stage, Strategy as CoreStrategy};

use super::hpa::DEFAULT_HOLD;
use super::papers::{Ladder, Paper, Printed, Search, Signal};
use super::{Family, KpaMetric, Setup, Strategy, Vertical};
use crate::scenario::parse_duration;

const NAMES: &str = "auto, microscaler, hpa, keda, kpa, fixed, foresight, local, global, printed, threshold, k8s-cpu, \
     k8s-cpu-fast, autothrottle, pre-hvpa and hpa-vpa";
pub(super) const SIGNALS: [(Signal, &str); 3] =
    [(Signal::Reactive, "reactive"), (Signal::Proactive, "proactive"), (Signal::Mixed, "mixed")];
pub(super) const SEARCHES: [(Search, &str); 3] =
    [(Search::Both, "both"), (Search::Bayesian, "bayesian"), (Search::Stepwise, "stepwise")];
pub(super) const FORECASTS: [(bool, &str); 2] = [(false, "none"), (true, "ridge")];
const METRICS: [(KpaMetric, &str); 2] = [(KpaMetric::Rate, "rps"), (KpaMetric::Concurrency, "concurrency")];
pub(super) const HPA_PER_SERVICE: &str = "hpa:per-service";
pub(super) const FAMILIES: [(Family, &str); 7] = [
    (Family::Hpa, "hpa"),
    (Family::Keda, "keda"),
    (Family::Kpa, "kpa"),
    (Family::Foresight, "foresight"),
    (Family::K8sCpu, "k8s-cpu"),
    (Family::K8sCpuFast, "k8s-cpu-fast"),
    (Family::Autothrottle, "autothrottle"),
];
/// Six hours of random actions and six of learning, as in its authors' runs.
pub(super) const TRAINING: Duration = Duration::from_secs(12 * 3_600);

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
#[error("{0}")]
pub struct InvalidStrategy(String);

/// The `key=value` pairs that have not been used yet, and the keys that were asked for.
struct Options<'a> {
    unused: Vec<(&'a str, &'a str)>,
    known: Vec<&'static str>,
}

impl<'a> Options<'a> {
    fn new(text: &'a str) -> Result<Self, String> {
        let pair = |part: &'a str| part.split_once('=').ok_or_else(|| format!("`{part}` is not `key=value`"));
        let unused = text.split(',').filter(|part| !part.is_empty()).map(pair).collect::<Result<_, _>>()?;
        Ok(Self { unused, known: Vec::new() })
    }

    fn take(&mut self, key: &'static str) -> Option<&'a str> {
        self.known.push(key);
        let index = self.unused.iter().position(|pair| pair.0 == key)?;
        Some(self.unused.remove(index).1)
    }

    fn number(&mut self, key: &'static str, range: RangeInclusive<f64>) -> Result<Option<f64>, String> {
        self.take(key).map(|text| parse_number(key, text, range)).transpose()
    }

    /// Each `target.NAME`.
    fn targets_by_service(&mut self) -> Result<Vec<(String, f64)>, String> {
        self.known.push("target.SERVICE");
        let mut targets: Vec<(String, f64)> = Vec::new();
        for (key, text) in self.unused.extract_if(.., |pair| pair.0.starts_with("target.")) {
            let name = &key["target.".len()..];
            if targets.iter().any(|target| target.0 == name) {
                return Err(format!("`{key}` is given twice"));
            }
            targets.push((name.to_owned(), parse_number(key, text, 0.05..=1.0)?));
        }
        Ok(targets)
    }

    fn kpa(&mut self) -> Result<Setup, String> {
        let metric = self.choice("metric", &METRICS)?;
        // Requests that queue count towards concurrency, so it can pass that of a full pod.
        let highest = if metric == KpaMetric::Concurrency { 10.0 } else { 1.0 };
        Ok(Setup::Kpa {
            target: self.number("target", 0.05..=highest)?.unwrap_or(0.7),
            panic: self.number("panic", 1.1..=10.0)?.unwrap_or(2.0),
            metric,
            delay: self.duration("delay", Duration::ZERO)?.unwrap_or_default(),
        })
    }

    fn target(&mut self) -> Result<f64, String> {
        Ok(self.number("target", 0.05..=1.0)?.unwrap_or(0.7))
    }

    fn duration(&mut self, key: &'static str, shortest: Duration) -> Result<Option<Duration>, String> {
        let parse = |text| match parse_duration(text)? {
            duration if (shortest..=crate::limits::WAIT).contains(&duration) => Ok(duration),
            _ => Err(format!("`{key}` is `{text}`, and must be from {shortest:?} to 1h")),
        };
        self.take(key).map(parse).transpose()
    }

    fn hold(&mut self) -> Result<Duration, String> {
        Ok(self.duration("hold", Duration::ZERO)?.unwrap_or(DEFAULT_HOLD))
    }

    fn resize(&mut self) -> Result<Option<PerResource<bool>>, String> {
        let parse = |text: &str| {
            parse_resize(&text.replace('+', ","))
                .map_err(|_| format!("`resize` is `{text}`, and must be cpu, memory, cpu+memory or off"))
        };
        self.take("resize").map(parse).transpose()
    }

    fn autothrottle(&mut self) -> Result<Vertical, String> {
        let targets = (self.number("light", 0.0..=1.0)?, self.number("heavy", 0.0..=1.0)?);
        match (targets, self.take("training").map(parse_duration).transpose()?) {
            ((Some(light), Some(heavy)), None) => Ok(Vertical::Captains { light, heavy }),
            ((None, None), training) if training <= Some(2 * TRAINING) => {
                Ok(Vertical::Autothrottle { training: training.unwrap_or(TRAINING) })
            }
            _ => Err("give both `light` and `heavy`, or a `training` of up to 24h".into()),
        }
    }

    /// The first is the default.
    fn choice<T: Copy>(&mut self, key: &'static str, choices: &[(T, &str)]) -> Result<T, String> {
        let text = self.take(key).unwrap_or(choices[0].1);
        let names = || choices.iter().map(|choice| choice.1).collect::<Vec<_>>().join(", ");
        let choice = choices.iter().find(|choice| choice.1 == text);
        choice
            .map(|choice| choice.0)
            .ok_or_else(|| format!("`{key}` is `{text}`, and must be one of {}", names()))
    }

    /// The defaults are the paper's, for its email pipeline.
    fn ladder(&mut self) -> Result<Ladder, String> {
        let written = self.take("season").unwrap_or("1d");
        let season = parse_duration(written)?.as_secs();
        if !(60..=crate::limits::DURATION.as_secs()).contains(&season) {
            return Err(format!("`season` is `{written}`, and must be from 1m to 31days"));
        }
        Ok(Ladder {
            signal: self.choice("signal", &SIGNALS)?,
            margin: self.number("margin", 0.0..=1e6)?.unwrap_or(20.0),
            band: self.number("band", 0.0..=1e6)?.unwrap_or(10.0),
            step: self.number("step", 0.1..=1e6)?.unwrap_or(90.0),
            season_seconds: season as u32,
        })
    }

    fn finish(self, name: &str) -> Result<(), String> {
        match self.unused.first() {
            None => Ok(()),
            Some((key, _)) if self.known.contains(key) => Err(format!("`{key}` is given twice")),
            Some(_) if self.known.is_empty() => Err(format!("`{name}` has no settings")),
            Some((key, _)) => {
                Err(format!("`{name}` has no setting `{key}`; it has {}", self.known.join(", ")))
            }
        }
    }
}

fn parse_number(key: &str, text: &str, range: RangeInclusive<f64>) -> Result<f64, String> {
    let number = match text.strip_suffix('%') {
        Some(percent) => percent.parse().map(|percent: f64| percent / 100.0),
        None => text.parse(),
    };
    let refusal = || format!("`{key}` is `{text}`, and must be from {} to {}", range.start(), range.end());
    number.ok().filter(|number| range.contains(number)).ok_or_else(refusal)
}

/// Case and spacing do not matter in a strategy, and so not in the names of services there.
pub(crate) fn spelt(text: &str) -> String {
    text.to_lowercase().replace(char::is_whitespace, "")
}

fn parse_setup(name: &str, options: &str) -> Result<Setup, String> {
    let mut options = Options::new(options)?;
    let mut settings = Settings::default();
    let setup = match name {
        "fixed" => Setup::Fixed,
        "auto" => {
            let stages = options.take("without").into_iter().flat_map(|stages| stages.split('+'));
            settings.without =
                stages.map(Stage::from_str).collect::<Result<_, _>>().map_err(|it| it.to_string())?;
            Setup::Meshscale { strategy: CoreStrategy::Auto, settings, resize: options.resize()? }
        }
        "microscaler" => {
            let windows = [
                ("window", &mut settings.microscaler_window),
                ("detection", &mut settings.microscaler_detection_window),
            ];
            for (key, window) in windows {
                *window = options.duration(key, Duration::from_secs(1))?.unwrap_or(*window);
            }
            Setup::Meshscale { strategy: CoreStrategy::Microscaler, settings, resize: None }
        }
        "hpa" => Setup::Hpa {
            target: options.target()?,
            hold: options.hold()?,
            by_service: options.targets_by_service()?,
        },
        "keda" => Setup::Keda {
            target: options.target()?,
            hold: options.hold()?,
            latency: options.duration("latency", Duration::from_millis(1))?,
        },
        "kpa" => options.kpa()?,
        "foresight" => Setup::Foresight { budget: options.number("budget", 0.01..=100.0)?.unwrap_or(0.25) },
        "local" => Setup::Paper(Paper::Local(options.ladder()?)),
        "global" => Setup::Paper(Paper::Global(options.ladder()?)),
        "printed" => Setup::Paper(Paper::Printed(Printed {
            search: options.choice("search", &SEARCHES)?,
            floor: options.number("floor", 0.0..=1.0)?.unwrap_or(0.5),
        })),
        "threshold" => Setup::Paper(Paper::Threshold {
            target: options.target()?,
            forecasts: options.choice("forecast", &FORECASTS)?,
        }),
        "k8s-cpu" | "k8s-cpu-fast" => Setup::Vertical(Vertical::K8sCpu {
            target: options.number("target", 0.05..=1.0)?.unwrap_or(0.5),
            is_fast: name == "k8s-cpu-fast",
        }),
        "autothrottle" => Setup::Vertical(options.autothrottle()?),
        "pre-hvpa" => Setup::Vertical(Vertical::PreHvpa { target: options.target()? }),
        "hpa-vpa" => Setup::Vertical(Vertical::HpaVpa {
            target: options.target()?,
            resize: options.resize()?.unwrap_or(PerResource { cpu: true, memory: true }),
        }),
        _ => return Err(format!("`{name}` is not a strategy; the strategies are {NAMES}")),
    };
    options.finish(name).map(|()| setup)
}

impl FromStr for Strategy {
    type Err = InvalidStrategy;

    fn from_str(text: &str) -> Result<Self, InvalidStrategy> {
        let text = spelt(text);
        if text == HPA_PER_SERVICE {
            return Ok(Self::HpaPerService);
        }
        let (name, options) = text.split_once(':').unwrap_or((&text, ""));
        match (FAMILIES.iter().find(|family| family.1 == name), options) {
            (Some(&(family, _)), "tuned") | (Some(&(family @ Family::Foresight, _)), "") => {
                Ok(Self::Tuned(family))
            }
            _ => parse_setup(name, options).map(Self::Exact).map_err(InvalidStrategy),
        }
    }
}

impl FromStr for Setup {
    type Err = InvalidStrategy;

    fn from_str(text: &str) -> Result<Self, InvalidStrategy> {
        match text.parse()? {
            Strategy::Exact(setup) => Ok(setup),
            _ => Err(InvalidStrategy(format!("`{text}` is many runs, and not one"))),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_printed_strategy_reads_back_as_itself() {
        for text in [
            "fixed",
            "auto",
            "auto:without=forecast+step-down",
            "auto:without=forecast,resize=cpu+memory",
            "auto:resize=off",
            "k8s-cpu-fast:target=0.5",
            "k8s-cpu:tuned",
            "autothrottle",
            "autothrottle:tuned",
            "autothrottle:training=600s",
            "autothrottle:light=0,heavy=0.1",
            "pre-hvpa:target=0.7",
            "hpa-vpa:target=0.7,resize=memory",
            "microscaler",
            "microscaler:window=10s,detection=60s",
            "hpa:target=0.7,hold=300s",
            "keda:target=0.5,hold=60s,latency=0.2s",
            "kpa:target=0.7,panic=1.1",
            "kpa:target=1.5,panic=2,metric=concurrency,delay=300s",
            "hpa:target=0.5,hold=60s,target.cart=0.75,target.db.v2=0.4",
            "hpa:per-service",
            "kpa:tuned",
            "global:signal=mixed,margin=20,band=10,step=90,season=600s",
            "local:signal=reactive,margin=5,band=1,step=90",
            "printed:search=stepwise,floor=0",
            "threshold:target=0.7,forecast=ridge",
            "foresight",
            "foresight:budget=0.3",
        ] {
            assert_eq!(text.parse::<Strategy>().unwrap().to_string(), text);
        }
    }

    #[test]
    fn spacing_case_and_defaults_do_not_matter() {
        assert_eq!("HPA: hold = 5M, target = 70%".parse::<Strategy>(), "hpa".parse());
    }

    #[test]
    fn a_mistake_is_named() {
        for (text, cause) in [
            ("vpa", "`vpa` is not a strategy"),
            ("hpa:target=70", "must be from 0.05 to 1"),
            ("hpa:target=nan", "must be from 0.05 to 1"),
            ("hpa:hold=300", "not a duration"),
            ("hpa:panic=2", "it has target, hold"),
            ("hpa:hold=1s,hold=2s", "given twice"),
            ("hpa:target.a=0.5,target.a=0.6", "given twice"),
            ("kpa:target=1.5", "must be from 0.05 to 1"),
            ("auto:resize=disk", "cpu+memory or off"),
            ("autothrottle:light=0.1", "both `light` and `heavy`"),
            ("fixed:target=1", "has no settings"),
            ("auto:without=luck", "`luck` is not a stage"),
        ] {
            let message = text.parse::<Strategy>().unwrap_err().to_string();
            assert!(message.contains(cause), "{text}: {message}");
        }
    }
}
