# The plain NiN's search, on the images of tuning.yaml and with as many runs.
settings:
  dataset: cifar10
  test: false
  model: {layer: conv, optimizer: muon}
  data: {per_class: 50, batch_size: 32, repeats: 1, zoom: 0.3, color: 0.3}
  trainer: {max_epochs: 60, check_val_every_n_epoch: 60}
grid:
  change:
    lr 0.002: {model.lr: 0.002}
    lr 0.03: {model.lr: 0.03}
    adamw: {model.optimizer: adamw, model.lr: 0.002}
    sgd: {model.optimizer: sgd, model.lr: 0.05, model.weight_decay: 0.005}
    weight decay 1.5: {model.weight_decay: 1.5}
    dropout 0.1: {model.dropout: 0.1}
    all augmentation:
      data: {effects: 0.3, hue: 20, stretch: 0.3, cutmix: 0.25, mixup: 0.25, taper: 0.2}
    colour: {data: {effects: 0.3, hue: 20, taper: 0.2}}
    geometry: {data: {stretch: 0.4, rotate: 10, zoom: 0.5, taper: 0.2}}
    mixup: {data: {mixup: 0.5, taper: 0.2}}
    best two: &best {model.lr: 0.03, data.effects: 0.3, data.hue: 20, data.taper: 0.2}
    best two and lr 0.08: {<<: *best, model.lr: 0.08}
    best two and weight decay 0.07: {<<: *best, model.weight_decay: 0.07}
    best two and dropout: {<<: *best, model.dropout: 0.1}
    best two and mixup: {<<: *best, data.mixup: 0.5}
    best two and mixing: {<<: *best, data.mixup: 0.25, data.cutmix: 0.25}
    best two and no zoom: {<<: *best, data.zoom: 0}
    colour and mixup and no zoom: {data: {effects: 0.3, hue: 20, mixup: 0.5, zoom: 0, taper: 0.2}}
    colour and mixup and dropout: {model.dropout: 0.1, data: {effects: 0.3, hue: 20, mixup: 0.5, taper: 0.2}}
