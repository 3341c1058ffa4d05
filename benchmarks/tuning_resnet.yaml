# A short stand-in for cifar10_resnet32: 2,000 steps at half the resolution.
settings:
  dataset: cifar10
  test: false
  model: {backbone: resnet32, stride: 2, sigma: 0.8, first_sigma: 0.75, optimizer: muon, order_lr: 0.035, sigma_lr: 0.006}
  data: {per_class: 2000, batch_size: 100, repeats: 1, val_fraction: 0.2, translate: 0.1}
  trainer: {max_epochs: 10, check_val_every_n_epoch: 10}
grid:
  change:
    none: {}
    lr 0.025: {model.lr: 0.025}
    small branches: {model.branch_scale: 0.2}
    low orders: {model.branch_scale: 0.2, model.order_range: [0, 1.3]}
    high orders: {model.branch_scale: 0.2, model.order_range: [0, 4]}
    small sigma: {model.branch_scale: 0.2, model.sigma: 0.6, model.first_sigma: 0.6, model.sigma_lr: 0.002}
