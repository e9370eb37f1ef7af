//! The one SLO of every server, judged as the simulator judges it.

use std::time::{Duration, Instant};

use meshscale_testbed::load::Sample;

pub const PERCENTILE: usize = 90;
pub const LATENCY: Duration = Duration::from_millis(400);
pub const WINDOW: Duration = Duration::from_secs(10);

/// Requests belong to the window in which they were sent. Over 1% of failures break any SLO.
pub fn windows_outside(samples: &[Sample], began: Instant, length: Duration) -> u32 {
    let is_outside = |&window: &u32| {
        let span = began + WINDOW * window..began + WINDOW * (window + 1);
        let sent = samples.iter().filter(|it| span.contains(&it.sent));
        let (all, failed) = (sent.clone().count(), sent.clone().filter(|it| !it.is_ok).count());
        let missed = sent.filter(|it| !it.is_ok || it.latency > LATENCY).count();
        missed * 100 > all * (100 - PERCENTILE) || failed * 100 > all
    };
    (0..windows_in(length)).filter(is_outside).count() as u32
}

pub fn windows_in(length: Duration) -> u32 {
    (length.as_secs() / WINDOW.as_secs()) as u32
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_window_allows_a_tenth_late_and_a_hundredth_failed() {
        let began = Instant::now();
        let window = |index: u32, late: u32, failed: u32| {
            (0..100).map(move |request| Sample {
                sent: began + WINDOW * index,
                latency: if request < late { LATENCY * 2 } else { LATENCY },
                is_ok: request < 100 - failed,
            })
        };
        let outside = |late, failed| {
            let samples: Vec<_> = window(0, 0, 0).chain(window(1, late, failed)).collect();
            windows_outside(&samples, began, WINDOW * 2)
        };
        assert_eq!([outside(10, 0), outside(9, 1)], [0, 0]);
        assert_eq!([outside(11, 0), outside(10, 1), outside(0, 2)], [1, 1, 1]);
    }
}
