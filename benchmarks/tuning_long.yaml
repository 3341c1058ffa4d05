# A stand-in for cifar10's 15,000 steps at a twenty-fifth of the cost: 4,000 steps at half the resolution.
# Adam's noise moves an order by rate · √steps, so the orders' rate is doubled to spread them as far.
settings:
  config: cifar10
  test: false
  model: {stride: 2, order_lr: 0.08, sigma_lr: 0.006}
  data: {per_class: 1000, batch_size: 50, repeats: 1, val_fraction: 0.2}
  trainer: {max_epochs: 20, check_val_every_n_epoch: 20}
grid:
  change:
    none: {}
    order decay: {model.order_weight_decay: 0.02}
    slow orders: {model.order_lr: 0.03}
    weight decay: {model.weight_decay: 0.4}
    slower orders: {model.order_lr: 0.012}
    slow orders and less decay: {model.order_lr: 0.03, model.weight_decay: 0.09}
    slow orders and lr 0.003: {model.order_lr: 0.03, model.lr: 0.003}
    slow orders and lr 0.02: {model.order_lr: 0.03, model.lr: 0.02}
    slow orders and effects: {model.order_lr: 0.03, data.effects: 0.5}
    slow orders and no mixing: {model.order_lr: 0.03, data.mixup: 0, data.cutmix: 0}
    slow orders and smoothing: {model.order_lr: 0.03, model.label_smoothing: 0.3}
