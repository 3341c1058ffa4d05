# Filters learned by Fisher's criterion, on your own textures: give --data.root.
method: fisher
dataset: folder
data:
  keep_scale: true
  max_side: 256
  val_fraction: 0
