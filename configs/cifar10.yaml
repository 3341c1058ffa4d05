# FracSRF-NiN on CIFAR-10.
dataset: cifar10
model:
  first_sigma: 0.75
  optimizer: muon
  order_lr: 0.012
data:
  val_fraction: 0.02
  translate: 0.1
  color: 0.2
  mixup: 0.1
  cutmix: 0.2
  taper: 0.3
trainer:
  max_epochs: 40
