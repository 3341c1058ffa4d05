# What a pretrained ResNet-18 is worth on a little of STL-10, with and without structured filters.
settings:
  config: stl10
  model.backbone: timm/resnet18.a1_in1k
  trainer.max_epochs: 6
grid:
  data.per_class: [10, 50]
  start:
    projected: {model.pretrained: true}
    from scratch: {}
    plain fine-tuned: {model.pretrained: true, model.layer: conv}
