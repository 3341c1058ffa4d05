# Figs. 4 and 5: three kinds of layer on Sinusoids, with the paper's optimiser and with ours.
grid:
  model.layer: [conv, srf, fracsrf]
  recipe:
    paper: {config: paper/sinusoids}
    ours: {config: sinusoids}
seeds: [0, 1, 2, 3, 4]
metrics: [test_accuracy, test_precision, test_recall, parameters]
confusion: true
