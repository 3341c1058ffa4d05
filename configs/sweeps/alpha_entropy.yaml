# Fig. 3: penalising the entropy of α leaves fewer derivatives in each SRF kernel. Order 3 has ten.
settings:
  config: paper/nin
  model: {layer: srf, srf_order: 3}
grid:
  model.entropy_penalty: [0, 0.1, 1, 10]
seeds: [0, 1, 2]
metrics: [alpha_terms, test_accuracy]
