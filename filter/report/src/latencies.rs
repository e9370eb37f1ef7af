//! Latency histograms: HDR buckets with two significant figures, sent sparsely.

use hdrhistogram::{Counter, Histogram};

/// HDR's layout at two significant figures: 128 buckets for each doubling, so each is under 1% wide.
const SUB_BUCKET_BITS: u32 = 7;
/// The bucket of `u32::MAX` microseconds, about 71 minutes.
pub(crate) const LAST_BUCKET: u32 = 3327;
/// Below this many samples a second, sorting them is cheaper than scanning a histogram.
const RAW_SAMPLES: usize = 256;

/// An empty HDR histogram of microseconds with the same buckets as [`Latencies`].
pub fn new_histogram<C: Counter>() -> Option<Histogram<C>> {
    Histogram::new_with_bounds(1, u32::MAX.into(), 2).ok()
}

fn bucket_of(micros: u32) -> u32 {
    let shift = (micros | 1).ilog2().saturating_sub(SUB_BUCKET_BITS);
    (shift << SUB_BUCKET_BITS).saturating_add(micros >> shift)
}

fn middle_of(bucket: u32) -> u64 {
    let bucket = bucket.min(LAST_BUCKET);
    let shift = (bucket >> SUB_BUCKET_BITS).saturating_sub(1);
    let lowest = u64::from(bucket.saturating_sub(shift << SUB_BUCKET_BITS)) << shift;
    lowest | (1 << shift) >> 1
}

/// The occupied buckets of a latency histogram.
#[derive(Clone, PartialEq, prost::Message)]
pub struct Latencies {
    /// Pairs of (distance from the previous bucket, count): nearly all fit in one byte each.
    #[prost(uint32, repeated, tag = "1")]
    runs: Vec<u32>,
}

impl Latencies {
    /// The histogram of these latencies, in microseconds.
    pub fn of(micros: impl IntoIterator<Item = u32>) -> Self {
        let mut buckets: Vec<u32> = micros.into_iter().map(bucket_of).collect();
        buckets.sort_unstable();
        Self::from_sorted(buckets.into_iter().map(|bucket| (bucket, 1)))
    }

    /// `histogram` comes from [`new_histogram`].
    pub fn from_histogram<C: Counter>(histogram: &Histogram<C>) -> Self {
        let narrow = |wide: u64| u32::try_from(wide).unwrap_or(u32::MAX);
        Self::from_sorted(histogram.iter_recorded().map(|step| {
            (bucket_of(narrow(step.value_iterated_to())), narrow(step.count_at_value().as_u64()))
        }))
    }

    fn from_sorted(buckets: impl Iterator<Item = (u32, u32)>) -> Self {
        let mut runs: Vec<u32> = Vec::with_capacity(buckets.size_hint().0.saturating_mul(2));
        let mut previous = 0;
        for (bucket, count) in buckets {
            match runs.last_mut() {
                Some(total) if bucket == previous => *total = total.saturating_add(count),
                _ => runs.extend([bucket.saturating_sub(previous), count]),
            }
            previous = bucket;
        }
        Self { runs }
    }

    fn buckets(&self) -> impl Iterator<Item = (u32, u32)> {
        let mut bucket = 0u32;
        self.runs.as_chunks().0.iter().map(move |&[gap, count]| {
            bucket = bucket.saturating_add(gap);
            (bucket, count)
        })
    }

    /// Each bucket's middle in microseconds and its count, fastest first.
    pub fn iter(&self) -> impl Iterator<Item = (u64, u64)> {
        self.buckets().map(|(bucket, count)| (middle_of(bucket), count.into()))
    }

    pub fn count(&self) -> u64 {
        self.buckets().fold(0, |total, (_, count)| total.saturating_add(count.into()))
    }

    /// The sum of several histograms.
    pub fn sum<'a>(parts: impl IntoIterator<Item = &'a Self>) -> Self {
        let mut buckets = Vec::new();
        parts.into_iter().for_each(|part| buckets.extend(part.buckets()));
        buckets.sort_by_key(|&(bucket, _)| bucket);
        Self::from_sorted(buckets.into_iter())
    }

    pub fn record_into(&self, histogram: &mut Histogram<u64>) {
        for (micros, count) in self.iter() {
            histogram.saturating_record_n(micros, count);
        }
    }

    pub(crate) fn is_well_formed(&self) -> bool {
        self.runs.len().is_multiple_of(2)
            && (self.runs.len() / 2).saturating_sub(1) <= LAST_BUCKET as usize
            && self.buckets().all(|(bucket, _)| bucket <= LAST_BUCKET)
    }
}

/// Collects latencies between reports, in bounded memory.
#[derive(Default)]
pub(crate) struct LatencyTally {
    samples: Vec<u32>,
    overflow: Option<Histogram<u32>>,
}

impl LatencyTally {
    pub(crate) fn record(&mut self, micros: u32) {
        if self.samples.len() < RAW_SAMPLES {
            return self.samples.push(micros);
        }
        if self.overflow.is_none() {
            self.overflow = new_histogram();
        }
        if let Some(histogram) = &mut self.overflow {
            histogram.saturating_record(micros.into());
        }
    }

    pub(crate) fn take(&mut self) -> Latencies {
        let Some(histogram) = self.overflow.as_mut().filter(|histogram| !histogram.is_empty()) else {
            return Latencies::of(self.samples.drain(..));
        };
        self.samples.drain(..).for_each(|micros| histogram.saturating_record(micros.into()));
        let latencies = Latencies::from_histogram(histogram);
        histogram.reset();
        latencies
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use proptest::{collection::vec, prelude::*, test_runner::RngSeed};

    fn any_micros() -> impl Strategy<Value = u32> {
        (any::<u32>(), 0..32u32).prop_map(|(bits, shift)| bits >> shift)
    }

    #[test]
    fn the_last_bucket_holds_the_longest_latency() {
        assert_eq!(bucket_of(u32::MAX), LAST_BUCKET);
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..ProptestConfig::default() })]

        #[test]
        fn buckets_are_those_of_hdr_and_good_to_half_a_percent(micros in any_micros()) {
            let middle = middle_of(bucket_of(micros));
            prop_assert_eq!(middle, new_histogram::<u32>().unwrap().median_equivalent(micros.into()));
            prop_assert!(middle.abs_diff(micros.into()) as f64 <= f64::from(micros) * 0.005);
        }

        #[test]
        fn quiet_busy_and_summed_tallies_agree(first in vec(any_micros(), 0..600), second in vec(any_micros(), 0..600)) {
            let mut tally = LatencyTally::default();
            let parts = [&first, &second].map(|samples| {
                samples.iter().for_each(|&micros| tally.record(micros));
                tally.take()
            });
            prop_assert_eq!(Latencies::sum(&parts), Latencies::of(first.into_iter().chain(second)));
        }
    }
}
