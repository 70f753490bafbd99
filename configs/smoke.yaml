# Every stage in under two minutes, to check an installation. The resulting adapter is barely trained.
model: {base: openai/whisper-tiny, rank: 16}
pool:
  sources: [{kind: piper, split: train, count: 18}]
  size: 100
  holdout_size: 8
train: {steps: 24, batch_seconds: 16, learning_rate: 2.0e-3, warmup_steps: 4, distillation: 0, holdout_every: 24}
eval:
  sets:
    requests:
      dev: [{kind: piper, split: dev, count: 3}]
      test: [{kind: piper, split: test, count: 4}]
  thresholds: [0.1, 0.5]
  doubt_waits: [0]
  confirm_horizons: [0, 1]
  timeouts: [1.5]
