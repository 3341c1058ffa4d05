# The paper's recipe for plain NiN. It states no schedule or augmentation; these follow N-JetNet's.
dataset: cifar10
model:
  backbone: nin
  layer: conv
  stride: 1
  optimizer: sgd
  decay_norms: true
  dropout: 0.5
  schedule: step
  warmup: 0
  label_smoothing: 0
data:
  val_fraction: 0
trainer:
  max_epochs: 90
