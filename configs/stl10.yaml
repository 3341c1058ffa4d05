# FracSRF-NiN on STL-10's labelled images.
dataset: stl10
data:
  batch_size: 50
  val_fraction: 0.02
  zoom: 0.3
  color: 0.3
  cutout: 0.25
trainer:
  max_epochs: 80
