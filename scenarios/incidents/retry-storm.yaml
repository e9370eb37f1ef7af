# A slow spell makes callers time out and retry, at flat demand.
duration: 30m
warmup: 5m
slo: {service: front, percentile: 95, latency: 400ms}
load: {rps: 200}
services:
  front:
    work: 5ms
    workers: 2
    replicas: {initial: 2, min: 2}
    calls: [{to: back, timeout: 500ms, retries: 3}]
  back: {work: 50ms, workers: 2, startup: 30s, replicas: {initial: 7, min: 2}}
events:
  - {at: 12m, for: 20s, service: back, workFactor: 3}
