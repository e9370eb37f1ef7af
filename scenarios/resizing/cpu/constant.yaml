# A travel site with fixed replicas, so that only the size of its pods can change, under flat load.
seed: 12
duration: 50m
warmup: 10m
slo: {service: front, percentile: 99, latency: 200ms}
load: {rps: 300}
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
