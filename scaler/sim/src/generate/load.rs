//! A random shape of load.

use std::f64::consts::TAU;

use super::dice::Dice;

/// The time that a shape covers.
pub(super) const SECONDS: u32 = 3_000;

pub(super) struct Load {
    pub shape: &'static str,
    /// All but `peak`.
    pub keys: String,
    /// The first rate over the highest.
    pub first_share: f64,
}

impl Load {
    /// Its highest rate is between these multiples of its lowest, noise aside.
    pub fn draw(dice: &mut Dice, swing: (f64, f64)) -> Self {
        let shape =
            dice.pick(&["constant", "growing", "periodic", "rush-hour", "noisy", "bursty", "wandering"]);
        let (end, swing, period) =
            (f64::from(SECONDS), dice.between(swing.0, swing.1), dice.between(240.0, 1_200.0).round());
        let sampled = |level: &mut dyn FnMut(f64) -> f64| -> Vec<(f64, f64)> {
            (0..=SECONDS / 30)
                .map(|step| f64::from(step * 30))
                .map(|second| (second, level(second)))
                .collect()
        };
        let points = match shape {
            "growing" => vec![(dice.between(0.0, 900.0), 1.0), (dice.between(1_500.0, end), swing)],
            "periodic" => {
                sampled(&mut |second| 1.0 + (swing - 1.0) * (1.0 - (TAU * second / period).cos()) / 2.0)
            }
            "rush-hour" => {
                let (ramp, lasts) = (dice.between(5.0, 40.0), period * dice.between(0.15, 0.35));
                let starts =
                    (0..).map(|rush| (f64::from(rush) + 0.3) * period).take_while(|&start| start < end);
                starts.flat_map(|start| surge(start, ramp, lasts, swing)).collect()
            }
            "bursty" => {
                let (mut points, mut start) = (Vec::new(), dice.between(100.0, 800.0));
                while start < end {
                    let (ramp, lasts) = (dice.spread(3.0, 90.0), dice.between(30.0, 240.0));
                    points.extend(surge(start, ramp, lasts, dice.between(1.4, swing)));
                    start += 2.0 * ramp + lasts + dice.between(120.0, 600.0);
                }
                points
            }
            "wandering" => {
                let mut level = 1.0_f64;
                sampled(&mut |_| {
                    level = level.powf(0.98) * dice.spread(0.83, 1.2);
                    level
                })
            }
            _ => vec![(0.0, 1.0)],
        };
        let cv = if shape == "noisy" { dice.pick(&[0.15, 0.2, 0.3]) } else { dice.pick(&[0.0, 0.03, 0.06]) };
        let written: Vec<_> =
            points.iter().map(|(second, level)| format!("[{second:.0}, {level:.2}]")).collect();
        let every = dice.pick(&[5, 20, 60]);
        let highest = points.iter().map(|point| point.1).fold(0.0, f64::max) * (1.0 + 2.0 * cv);
        let keys = format!("points: [{}], noise: {{cv: {cv}, every: {every}s}}", written.join(", "));
        Self { shape, keys, first_share: points[0].1 / highest }
    }
}

fn surge(start: f64, ramp: f64, lasts: f64, height: f64) -> [(f64, f64); 4] {
    [(start, 1.0), (start + ramp, height), (start + ramp + lasts, height), (start + 2.0 * ramp + lasts, 1.0)]
}
