# The whole table with the small RNN-T of train_small.py. Needs corpus=DIRECTORY.
states:
  models: {small RNN-T: runs/small-rnnt}
  sets:
    spliced AN4:
      dev: [{kind: spliced-calls, path: an4/dev.jsonl, count: 10}]
      test: [{kind: spliced-calls, path: an4/test.jsonl, count: 30}]
