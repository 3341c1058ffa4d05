# FracSRF-NiN on STL-10's labelled images.
dataset: stl10
model:
  optimizer: muon
data:
  batch_size: 50
  val_fraction: 0.02
  zoom: 0.3
  stretch: 0.3
  color: 0.3
  hue: 20
  effects: 0.3
  mixup: 0.25
  cutmix: 0.25
  taper: 0.2
trainer:
  max_epochs: 100
