# One request in a hundred, and later three, holds a thread for three seconds.
duration: 30m
warmup: 5m
slo: {service: web, percentile: 90, latency: 200ms}
load: {rps: 200}
services:
  web:
    work: 5ms
    workers: 4
    blocking: true
    replicas: {initial: 4, min: 2}
    calls: [{to: export, count: 0.01}]
  export: {work: 1ms, delay: 3s, workers: 8, cpu: 100m, sidecar: false}
events:
  - {at: 15m, service: web, calls: {export: 0.03}}
