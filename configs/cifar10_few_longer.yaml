# cifar10_few_long for three times the steps again. Set data.per_class for other sizes.
dataset: cifar10
model:
  first_sigma: 0.75
  optimizer: muon
  order_lr: 0.012
  sigma_lr: 0.01
data:
  per_class: 50
  batch_size: 32
  val_fraction: 0
  views: 2
  flip: false
  zoom: 0.3
  stretch: 0.3
  color: 0.3
  hue: 20
  effects: 0.3
  mixup: 0.25
  cutmix: 0.25
  taper: 0.2
trainer:
  max_epochs: 48
