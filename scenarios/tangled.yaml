# Two entries that share services, with a shifting mix, retries, a cycle, a blocking caller and a pinned database.
seed: 7
duration: 50m
warmup: 5m
slo: {service: web, percentile: 90, latency: 300ms}
load: {points: [[300, 200], [1500, 500], [3000, 250]], noise: {cv: 0.04, every: 30s}}
entries:
  - slo: {service: partner-api, percentile: 95, latency: 800ms}
    load: {points: [[200, 40], [260, 200], [420, 200], [480, 40]], repeat: 12m}
services:
  web:
    work: 14ms
    workers: 2
    replicas: {initial: 3}
    calls: [{to: orders, count: 0.3, retries: 1, timeout: 2s}, {to: products, count: 0.9}]
  partner-api:
    work: 10ms
    workers: 16
    blocking: true
    replicas: {initial: 2}
    calls: [{to: orders}, {to: products, count: 2}]
  orders: {work: 22ms, workers: 2, cpu: 2, startup: 25s, replicas: {initial: 3}, calls: [{to: rules, count: 0.7}, {to: database}]}
  rules: {work: 9ms, replicas: {initial: 2}, calls: [{to: orders, count: 0.15, cycle: true}]}
  products: {work: 12ms, cv: 0.8, cold: {for: 20s, workFactor: 1.5}, replicas: {initial: 5}, calls: [{to: database, count: 0.3}]}
  database: {work: 4ms, cv: 1, workers: 16, cpu: 4, mode: recommend}
events:
  - {at: 30m, service: web, calls: {orders: 0.6, products: 0.6}}
