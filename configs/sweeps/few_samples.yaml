# Fig. 6: accuracy on subsets of CIFAR-10, relative to each network's own on all of it.
grid:
  data.fraction: [1, 0.4, 0.2, 0.1, 0.02, 0.01, 0.0064, 0.0032, 0.0016, 0.0008, 0.0004]
  network:
    NiN: {config: paper/nin_conv}
    SRF-NiN: {config: paper/nin, model.layer: srf}
    FracSRF-NiN: {config: paper/nin}
seeds: [0, 1, 2]
relative: true
