# Five frequencies, told apart by a two-layer network. The images are generated.
dataset: sinusoids
model:
  backbone: two_layer
  lr: 0.03
data:
  batch_size: 32
  translate: 0
  flip: false
trainer:
  max_epochs: 5
