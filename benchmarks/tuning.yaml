# One change at a time on 500 images of CIFAR-10, scored on 5,000 other training images.
settings:
  dataset: cifar10
  test: false
  model: {first_sigma: 0.75, optimizer: muon, sigma_lr: 0.02}
  data: {per_class: 50, batch_size: 32, repeats: 1, zoom: 0.3, color: 0.3}
  trainer: {max_epochs: 60, check_val_every_n_epoch: 60}
grid:
  change:
    none: {}
    slow sigma: {model.sigma_lr: 0.003}
    slow sigma and adamw: {model.sigma_lr: 0.003, model.optimizer: adamw}
    slow sigma and lr 0.02: {model.sigma_lr: 0.003, model.lr: 0.02, model.order_lr: 0.04}
    slow sigma and order_lr 0.12: {model.sigma_lr: 0.003, model.order_lr: 0.12}
    slow sigma and all augmentation:
      model.sigma_lr: 0.003
      data: {effects: 0.3, hue: 20, stretch: 0.3, cutmix: 0.25, mixup: 0.25, taper: 0.2}
    order_lr 0.015: {model.order_lr: 0.015}
    orders to 1: {model.order_range: [0, 1]}
    orders to 3: {model.order_range: [0, 3]}
    orders from 0.3: {model.order_range: [0.3, 2.3]}
    sigma 2: {model.sigma: 2, model.first_sigma: 0.6}
    weight decay 1.5: {model.weight_decay: 1.5}
    smoothing 0.3: {model.label_smoothing: 0.3}
    dropout 0.1: {model.dropout: 0.1}
    averaging:
      trainer.callbacks: [{class_path: EMAWeightAveraging, init_args: {decay: 0.98}}]
    colour: {data: {effects: 0.3, hue: 20, taper: 0.2}}
    colour and no zoom: {data: {effects: 0.3, hue: 20, zoom: 0, taper: 0.2}}
    geometry: {data: {stretch: 0.4, rotate: 10, zoom: 0.5, taper: 0.2}}
    mixup: {data: {mixup: 0.5, taper: 0.2}}
    cutmix: {data: {cutmix: 0.5, taper: 0.2}}
    plain: {model.layer: conv}
