# Sudden crowds of different sizes, at no regular time.
seed: 6
duration: 60m
warmup: 5m
slo: {service: tickets, percentile: 90, latency: 300ms}
load:
  points: [[600, 200], [610, 600], [800, 560], [880, 200], [1450, 200], [1500, 420], [1600, 420], [1640, 200],
           [2250, 200], [2270, 850], [2520, 700], [2640, 200], [3150, 200], [3160, 480], [3260, 480], [3300, 200]]
services:
  tickets: {work: 18ms, workers: 2, startup: 10s, replicas: {initial: 3}, calls: [{to: seats, count: 1.4}, {to: pay, count: 0.1}]}
  seats: {work: 11ms, cv: 0.7, startup: 10s, replicas: {initial: 5}, calls: [{to: prices, count: 0.5}]}
  prices: {work: 15ms, cv: 0.4, workers: 2, replicas: {initial: 2}}
  pay: {work: 50ms, workers: 8, cpu: 2, startup: 20s}
