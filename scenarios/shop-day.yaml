# A small shop's day in an hour: a morning rise, a promotion at noon and an evening peak.
seed: 1
duration: 60m
warmup: 5m
timeout: 10s
slo: {service: storefront, percentile: 90, latency: 250ms}
load:
  points: [[0, 150], [500, 170], [1200, 420], [1600, 420], [1690, 800], [1950, 800], [2050, 400],
           [2500, 380], [2950, 640], [3200, 600], [3600, 220]]
  noise: {cv: 0.03, every: 20s}
services:
  storefront:
    work: 20ms
    cv: 0.5
    workers: 2
    cpu: 1
    startup: 15s
    replicas: {initial: 3, min: 2, max: 60}
    calls:
      - parallel: [{to: catalogue, count: 1.5}, {to: offers, count: 0.6}]
      - {to: basket, count: 0.5}
      - {to: checkout, count: 0.05}
  catalogue: {work: 12ms, cv: 0.8, workers: 2, cpu: 1, startup: 20s, replicas: {initial: 3, min: 2}}
  offers: {work: 45ms, cv: 0.6, workers: 4, cpu: 2, startup: 30s, replicas: {initial: 2, min: 2}}
  basket:
    work: 10ms
    replicas: {initial: 2, min: 2}
    calls: [{to: stock}]
  checkout:
    work: 40ms
    workers: 2
    calls: [{to: basket}, {to: stock, count: 2}]
  stock: {work: 8ms, cv: 0.7, replicas: {initial: 2, min: 2}}
