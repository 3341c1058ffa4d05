# FracSRF-ResNet-32 on CIFAR-10.
dataset: cifar10
model:
  backbone: resnet32
  branch_scale: 0.2
  sigma: 0.8
  first_sigma: 0.75
  optimizer: muon
  weight_decay: 0.05
  order_lr: 0.01
data:
  val_fraction: 0.02
  translate: 0.1
  color: 0.2
  mixup: 0.1
  cutmix: 0.2
  taper: 0.3
trainer:
  max_epochs: 64
