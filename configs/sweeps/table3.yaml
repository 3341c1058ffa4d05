# Table 3: three networks, five kinds of layer and three data sets.
grid:
  dataset: [cifar10, cifar100, stl10]
  network:
    NiN: {config: paper/nin}
    ResNet-32: {config: paper/resnet32}
    EfficientNet-b0: {config: paper/efficientnet_b0}
  filters:
    plain: {model.layer: conv}
    SRF fixed: {model.layer: srf, model.learn_sigma: false}
    SRF learned: {model.layer: srf}
    FracSRF fixed: {model.learn_sigma: false}
    FracSRF learned: {}
exceptions:
  - where: {network: NiN, filters: plain}
    settings: {config: paper/nin_conv}
  - where: {network: ResNet-32, filters: plain}
    settings: {config: paper/resnet32_conv}
  - where: {network: EfficientNet-b0, filters: plain}
    settings: {config: paper/efficientnet_b0_conv}
  - where: {dataset: stl10, network: EfficientNet-b0, filters: FracSRF fixed}
    settings: &small_batches {model.lr: 0.05, data.batch_size: 4}
  - where: {dataset: stl10, network: EfficientNet-b0, filters: FracSRF learned}
    settings: *small_batches
metrics: [test_accuracy, parameters]
