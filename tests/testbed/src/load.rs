//! Open-loop load: requests leave at Poisson times, however slowly they are answered.

use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use rand::SeedableRng;
use rand_distr::{Distribution, Exp1};
use rand_pcg::Pcg64;
use tokio::sync::watch;

use crate::http::Client;
use crate::process::Task;

/// Making up for a longer stall of this process would be a surge that nobody asked for.
const LONGEST_LAG: Duration = Duration::from_millis(200);

#[derive(Clone, Copy, Debug)]
pub struct Sample {
    pub sent: Instant,
    pub latency: Duration,
    pub is_ok: bool,
}

/// The nearest-rank percentile, where `share` is 0.9 for P90.
pub fn percentile(latencies: impl IntoIterator<Item = Duration>, share: f64) -> Option<Duration> {
    let mut sorted: Vec<_> = latencies.into_iter().collect();
    sorted.sort_unstable();
    sorted.get(((sorted.len() as f64 * share).ceil() as usize).saturating_sub(1)).copied()
}

pub struct Load {
    rate: watch::Sender<f64>,
    samples: Arc<Mutex<Vec<Sample>>>,
    generator: Task,
}

impl Load {
    /// Calls `service` through a proxy's port, `rate` times a second.
    pub fn start(port: u16, service: &str, rate: f64) -> Self {
        Self::start_on(port, service, "/", rate)
    }

    pub fn start_on(port: u16, service: &str, path: &'static str, rate: f64) -> Self {
        let (client, service) = (Client::default(), Arc::<str>::from(service));
        Self::start_calling(rate, 1, move |_| {
            let (client, service) = (client.clone(), service.clone());
            async move { client.call(port, &service, path).await.is_ok_and(|it| it.status().is_success()) }
        })
    }

    /// `call` makes one request, and says whether it succeeded. A seed always gives the same arrivals.
    pub fn start_calling<F: Future<Output = bool> + Send + 'static>(
        rate: f64,
        seed: u64,
        call: impl Fn(&mut Pcg64) -> F + Send + 'static,
    ) -> Self {
        let (rate, current_rate) = watch::channel(rate);
        let samples = Arc::new(Mutex::new(Vec::new()));
        let generator = Task::spawn(generate(seed, call, current_rate, samples.clone()));
        Self { rate, samples, generator }
    }

    pub fn set_rate(&self, rate: f64) {
        self.rate.send_replace(rate);
    }

    /// The requests that have ended since the last call.
    pub fn take(&self) -> Vec<Sample> {
        std::mem::take(&mut self.samples.lock().expect("no holder panics"))
    }

    /// Stops sending, and waits for every open request.
    pub async fn finish(self) -> Vec<Sample> {
        drop(self.generator);
        while Arc::strong_count(&self.samples) > 1 {
            tokio::time::sleep(Duration::from_millis(10)).await;
        }
        std::mem::take(&mut self.samples.lock().expect("no holder panics"))
    }
}

async fn generate<F: Future<Output = bool> + Send + 'static>(
    seed: u64,
    call: impl Fn(&mut Pcg64) -> F,
    mut rate: watch::Receiver<f64>,
    samples: Arc<Mutex<Vec<Sample>>>,
) {
    let mut random = Pcg64::seed_from_u64(seed);
    let mut due = tokio::time::Instant::now();
    loop {
        let gap: f64 = Exp1.sample(&mut random);
        due += Duration::from_secs_f64((gap / *rate.borrow_and_update()).min(86_400.0));
        due = due.max(tokio::time::Instant::now() - LONGEST_LAG);
        tokio::select! {
            () = tokio::time::sleep_until(due) => {}
            Ok(()) = rate.changed() => {
                due = tokio::time::Instant::now();
                continue;
            }
        }
        let (request, samples) = (call(&mut random), samples.clone());
        tokio::spawn(async move {
            let sent = Instant::now();
            let is_ok = request.await;
            samples.lock().expect("no holder panics").push(Sample { sent, latency: sent.elapsed(), is_ok });
        });
    }
}
