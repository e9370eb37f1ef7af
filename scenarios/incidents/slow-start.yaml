# Load doubles, and pods take six minutes to start.
duration: 40m
warmup: 5m
timeout: 30s
slo: {service: model, percentile: 90, latency: 4s}
load: {points: [[0, 18], [600, 18], [660, 36]]}
services:
  model: {work: 1s, workers: 4, cpu: 4, startup: 6m, replicas: {initial: 6, min: 2}}
