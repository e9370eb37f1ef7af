# A front end with a long but harmless queue calls a service whose many threads share half a core.
# Its quota stalls requests without queueing them, and no metrics API shows it.
seed: 1
duration: 25m
warmup: 5m
metricsApi: false
slo: {service: front, percentile: 95, latency: 300ms}
load: {rps: 300, noise: {cv: 0.04, every: 20s}}
services:
  front: {work: 30ms, cv: 0.3, cpu: 4, startup: 10s, replicas: {initial: 15}, calls: [{to: api}]}
  api: {work: 10ms, delay: 120ms, cv: 0.3, workers: 64, cpu: 0.5, workerCpu: 1, startup: 10s, replicas: {initial: 14}}
