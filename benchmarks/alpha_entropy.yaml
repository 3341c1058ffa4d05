# sweeps/alpha_entropy in 2 epochs of its 90, at half the resolution. The penalties are larger, to act in that time.
settings:
  config: paper/nin
  model: {layer: srf, srf_order: 3, stride: 2}
  trainer: {max_epochs: 2}
grid:
  model.entropy_penalty: [0, 5, 15, 45]
seeds: [0, 1, 2]
metrics: [alpha_terms, test_accuracy]
