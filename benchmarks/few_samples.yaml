# FracSRF-NiN on 100, 500 and 1,000 images of CIFAR-10. Each seed draws its own images.
settings: {config: cifar10_few}
grid:
  data.per_class: [100, 50, 10]
seeds: [0, 1, 2]
