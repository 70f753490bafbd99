# The settings of compare_repair.py. Needs corpus=DIRECTORY: the Harper Valley corpus.
model: {base: openai/whisper-tiny, rank: 16}
# The offline clips are cut from these sources. No other `pool` setting applies.
pool:
  sources: [{kind: harper-valley, path: ., side: caller, split: train, count: 120}]
  holdout_sources: [{kind: harper-valley, path: ., side: caller, split: dev, count: 5}]
train:
  {steps: 150, batch_size: 8, learning_rate: 1.5e-3, warmup_steps: 15, decision_weight: 3, distillation: 0,
   holdout_every: 150, keep: last}
# The paper's streaming, with a decision at the end of every chunk. No setting is tuned.
policy: {schedule: grid, context_bias: 0, timeout: 3}
eval:
  sets:
    callers:
      test: [{kind: harper-valley, path: ., side: caller, split: test, count: 20}]
  clips: 40
  detectors: []
  keep_policy: true
  thresholds: [0.5]
  doubt_waits: [0]
  confirm_horizons: [0]
  timeouts: [3]
compare:
  seeds: [0, 1, 2]
