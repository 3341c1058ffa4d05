# FracSRF-NiN on STL-10's labelled images.
dataset: stl10
data:
  batch_size: 50
  val_fraction: 0.04
trainer:
  max_epochs: 50
