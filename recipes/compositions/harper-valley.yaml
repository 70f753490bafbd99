# Compositions on real calls, for `compare`. Needs corpus=DIRECTORY: the Harper Valley corpus.
model: {base: openai/whisper-tiny, rank: 16}
pool:
  sources: [{kind: harper-valley, path: ., side: caller, split: train, count: 200}]
  holdout_sources: [{kind: harper-valley, path: ., side: caller, split: dev, count: 30}]
  size: 1200
  holdout_size: 48
  eager: false
  builtin_patterns: []
train:
  {steps: 240, batch_size: 8, learning_rate: 1.5e-3, warmup_steps: 15, decision_weight: 3, distillation: 0,
   holdout_every: 15, keep: last}
# The paper's streaming, with a decision at the end of every chunk. No setting is tuned.
policy: {schedule: grid, context_bias: 0, timeout: 3}
eval:
  sets:
    callers:
      dev: [{kind: harper-valley, path: ., side: caller, split: dev, count: 10}]
      test: [{kind: harper-valley, path: ., side: caller, split: test, count: 75}]
  clips: 40
  detectors: []
  keep_policy: true
  thresholds: [0.5]
  doubt_waits: [0]
  confirm_horizons: [0]
  timeouts: [3]
  forecast_thresholds: [0.8]
compare:
  compositions:
    - offline
    - mixed
    - opposed
    - causal
    # A quarter of the holdout is `call_stop`, on which alone the oscillation is measured.
    - {name: next-speaker, like: next-speaker, set: {pool.holdout_size: 192}}
    - name: forecast
      like: causal
      set: {forecast.sources: [{kind: harper-valley, path: ., side: caller, split: train, count: 120}]}
  seeds: [0, 1, 2]
