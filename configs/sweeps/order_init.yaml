# Table 2: the starting orders of FracSRF-NiN on CIFAR-10.
settings: {config: paper/nin}
grid:
  model.order_range: [[1, 3], [3, 6], [6, 10]]
seeds: [0, 1, 2]
metrics: [test_accuracy, seconds]
