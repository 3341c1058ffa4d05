# NiN on 40 to 1,000 images of CIFAR-10. Each seed draws its own images, the same for both networks.
settings: {config: cifar10_few}
grid:
  data.per_class: [100, 50, 10, 4]
  network:
    fracsrf: {}
    plain: {model.layer: conv, data: {zoom: 0, mixup: 0.5, cutmix: 0}} # its best recipe of 20
seeds: [0, 1, 2]
