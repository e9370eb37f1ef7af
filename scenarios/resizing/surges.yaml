# Sudden surges at no regular time, on pods that take 45 s to start and whose nodes have room.
seed: 15
duration: 60m
warmup: 10m
slo: {service: web, percentile: 90, latency: 250ms}
load:
  points: [[760, 150], [765, 480], [960, 480], [1020, 150], [1430, 150], [1445, 330], [1650, 330], [1710, 150],
           [2290, 150], [2292, 400], [2410, 400], [2470, 150], [2650, 150], [2680, 560], [2900, 560], [2960, 150],
           [3330, 150], [3335, 300], [3450, 300], [3510, 150]]
services:
  web:
    {work: 20ms, cv: 0.6, workers: 8, workerCpu: 1, cpu: 1, nodeRoom: 3, resize: cpu, startup: 45s,
     replicas: {initial: 5}, calls: [{to: auth, count: 0.5}, {to: catalogue, count: 2}]}
  auth: {work: 10ms, cv: 1, workers: 4, workerCpu: 1, cpu: 1, nodeRoom: 3, resize: cpu, startup: 45s, replicas: {initial: 2}}
  catalogue: {work: 9ms, cv: 0.8, workers: 8, workerCpu: 1, cpu: 1, nodeRoom: 3, resize: cpu, startup: 45s, replicas: {initial: 4}}
