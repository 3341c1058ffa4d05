# The paper's recipe for plain EfficientNet-b0. It states no schedule or augmentation; these follow N-JetNet's.
dataset: cifar10
model:
  backbone: efficientnet_b0
  layer: conv
  stride: 1
  optimizer: sgd
  lr: 0.01
  decay_norms: true
  schedule: step
  warmup: 0
  label_smoothing: 0
data:
  batch_size: 16
  val_fraction: 0
trainer:
  max_epochs: 90
