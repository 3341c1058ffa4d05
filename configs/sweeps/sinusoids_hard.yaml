# Sinusoids with close frequencies, noise as strong as the signal, and 20 training images a class.
settings:
  config: sinusoids
  data: {frequencies: [0.2, 0.22, 0.24, 0.26, 0.28], noise: 1, per_class: 20}
  trainer: {max_epochs: 30}
grid:
  model.layer: [conv, srf, fracsrf]
seeds: [0, 1, 2, 3, 4]
confusion: true
