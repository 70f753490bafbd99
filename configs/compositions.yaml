# The compositions and ablations of Li and Shi (arXiv 2609.04225), on whisper-tiny and real speech, for `compare`.
# Needs corpus=DIRECTORY; recipes/corpus builds that directory.
model: {base: openai/whisper-tiny, rank: 16}
pool:
  sources: [{path: speechocean762/train.jsonl, count: 500, weight: 3}, {path: librispeech/train.jsonl, count: 120, longest: 6}]
  holdout_sources: [{path: speechocean762/dev.jsonl, count: 60}]
  size: 800
  holdout_size: 32
  judge: word-list
  eager: false
  builtin_patterns: []
train:
  {steps: 200, batch_size: 8, learning_rate: 1.5e-3, warmup_steps: 15, decision_weight: 3, distillation: 0,
   holdout_every: 10, keep: last}
# The paper's streaming: a decision at the end of every chunk, with no VAD to mask the model's behavior in noise.
policy: {schedule: grid, gate: adaptive, context_bias: 0, timeout: 3}
eval:
  sets:
    readers:
      dev: [{path: speechocean762/dev.jsonl, one_turn: true, count: 2}]
      test: [{path: speechocean762/test.jsonl, one_turn: true, count: 50}]
  conditions: [clean, noise20]
  condition_seconds: 110
  noises: [noise/kitchen.flac, noise/noise5.flac]
  clips: 40
  detectors: []
  keep_policy: true
  thresholds: [0.5]
  doubt_waits: [0]
  confirm_horizons: [0]
  timeouts: [3]
compare:
  compositions:
    [causal, offline, truncated, mixed, optional-silence, same-audio, opposed, no-minimal-pairs, no-silence, no-pauses, zeros]
  seeds: [0]
