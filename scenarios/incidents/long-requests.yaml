# Each request holds a pod for twenty seconds.
duration: 40m
warmup: 5m
timeout: 2m
slo: {service: job, percentile: 90, latency: 50s}
load: {points: [[0, 0.6], [900, 0.6], [900, 1.2], [2400, 1.2]]}
services:
  job: {work: 20s, cv: 0.2, workers: 1, startup: 20s, replicas: {initial: 18, min: 2}}
