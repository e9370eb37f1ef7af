# No traffic for two minutes, then the same load.
duration: 30m
warmup: 5m
slo: {service: gateway, percentile: 95, latency: 400ms}
load: {points: [[0, 300], [900, 300], [900, 0], [1020, 0], [1020, 300]]}
services:
  gateway: {work: 50ms, workers: 2, startup: 60s, replicas: {initial: 10, min: 2}}
