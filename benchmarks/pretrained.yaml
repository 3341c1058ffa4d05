# What a pretrained ResNet-18 is worth on a little of STL-10, with and without structured filters.
settings:
  dataset: stl10
  data: {batch_size: 50, val_fraction: 0.02, zoom: 0.3, color: 0.3, cutout: 0.25}
  model.backbone: timm/resnet18.a1_in1k
  trainer.max_epochs: 6
grid:
  data.per_class: [10, 50]
  start:
    projected: {model.pretrained: true}
    from scratch: {}
    plain fine-tuned: {model.pretrained: true, model.layer: conv}
