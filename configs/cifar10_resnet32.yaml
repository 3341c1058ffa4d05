# FracSRF-ResNet-32 on CIFAR-10.
dataset: cifar10
model:
  backbone: resnet32
  sigma: 0.8
  first_sigma: 0.75
  optimizer: muon
  order_lr: 0.012
data:
  val_fraction: 0.02
  translate: 0.1
trainer:
  max_epochs: 35
