# The demo: whisper-tiny on synthetic speech, tested on unseen voices. Needs no corpus.
model: {base: openai/whisper-tiny, rank: 16}
pool:
  sources: [{kind: piper, split: train, count: 130}]
  holdout_sources: [{kind: piper, split: dev, count: 30}]
  size: 800
  holdout_size: 27
train: {steps: 130, batch_seconds: 24, learning_rate: 2.0e-3, warmup_steps: 10, distillation: 0, holdout_every: 65}
eval:
  sets:
    requests:
      dev: [{kind: piper, split: dev, count: 30}]
      # Ranking the systems needs 200 pauses, which is a count of 380.
      test: [{kind: piper, split: test, count: 90}]
  min_dev_pauses: 10
  # After so few steps, some turns of the dev voice end only by timeout.
  max_mean_delay: 0.9
  thresholds: [0.1, 0.3, 0.5, 0.7, 0.9]
  confirm_horizons: [0, 1, 2]
  timeouts: [1.5, 2.5]
  clips: 12
