# FracSRF-NiN on your own images: give --data.root.
dataset: folder
data:
  batch_size: 32
  zoom: 0.25
  color: 0.2
