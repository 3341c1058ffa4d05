# The paper's recipe for structured NiN. It states no schedule or augmentation; these follow N-JetNet's.
dataset: cifar10
model:
  backbone: nin
  normalization: scale
  order_range: [1, 6]
  stride: 1
  optimizer: sgd
  decay_norms: true
  order_weight_decay: 0.0005
  sigma_lr: 0.001
  sigma_weight_decay: 0.0005
  dropout: 0.5
  schedule: step
  warmup: 0
  label_smoothing: 0
data:
  val_fraction: 0
trainer:
  max_epochs: 90
