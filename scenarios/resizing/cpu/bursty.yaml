# A travel site with fixed replicas, so that only the size of its pods can change, under crowds that arrive in ten seconds to a minute.
seed: 14
duration: 50m
warmup: 10m
slo: {service: front, percentile: 99, latency: 200ms}
load:
  points: [[800, 160], [815, 400], [950, 380], [1030, 160], [1500, 160], [1560, 330], [1660, 330], [1700, 160],
           [2100, 160], [2130, 480], [2300, 420], [2420, 160], [2750, 160], [2760, 280], [2850, 280], [2890, 160]]
services:
  front:
    {work: 6ms, cv: 0.6, workers: 16, workerCpu: 1, cpu: 2, resize: cpu, replicas: {min: 2, max: 2},
     calls: [{to: session, count: 0.3}, {parallel: [{to: search, count: 0.6}, {to: profile}]}, {to: booking, count: 0.1}]}
  search:
    {work: 14ms, cv: 0.8, workers: 16, workerCpu: 1, cpu: 3, resize: cpu, replicas: {min: 2, max: 2},
     calls: [{parallel: [{to: geo}, {to: rates}]}]}
  rates: {work: 22ms, cv: 0.7, workers: 16, workerCpu: 1, cpu: 4, resize: cpu, replicas: {min: 2, max: 2}}
  profile: {work: 8ms, cv: 0.8, workers: 16, workerCpu: 1, cpu: 4, resize: cpu, replicas: {max: 1}}
  geo: {work: 3ms, cv: 0.4, workers: 8, workerCpu: 1, cpu: 1, resize: cpu, replicas: {max: 1}}
  session: {work: 2ms, cv: 0.3, workers: 8, workerCpu: 1, cpu: 1, resize: cpu, replicas: {max: 1}}
  booking: {work: 12ms, cv: 0.6, workers: 8, workerCpu: 1, cpu: 1, resize: cpu, replicas: {max: 1}}
