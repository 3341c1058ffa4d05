# Table 1: the starting σ of FracSRF-NiN on CIFAR-10.
settings: {config: paper/nin}
grid:
  model.sigma: [0.25, 0.5, 1, 2, 4]
seeds: [0, 1, 2]
metrics: [test_accuracy, seconds]
