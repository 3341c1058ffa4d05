# FracSRF-NiN on CIFAR-100.
dataset: cifar100
model:
  first_sigma: 0.75
data:
  val_fraction: 0.02
  translate: 0.1
