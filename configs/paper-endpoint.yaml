# The endpointing recipe of Li and Shi (arXiv 2609.04225), for a GPU. It has not been run on the real weights.
# Needs corpus=DIRECTORY holding ami/ (causalturn download-ami) and LibriSpeech/train-clean-100 (OpenSLR 12).
# Silence is digital zeros here, as in the paper. Do not deploy the result: see docs/benchmark.md.
model: {base: Qwen/Qwen3-ASR-0.6B-hf, rank: 16}
pool:
  sources:
    - {path: LibriSpeech/train-clean-100, count: 10000, longest: 9}
    - {kind: ami, path: ami, split: train, count: 20000, longest: 9}
  size: 12000
  max_seconds: 12
  shares:
    {complete: 2500, no_tail: 1500, truncated: 2000, two_turns: 2500, pause: 1500, long_tail: 500, silence: 800,
     leading_silence: 700}
  # AMI's weight in each schema, against LibriSpeech's 1.
  source_weights:
    {complete: {ami: 0.667}, no_tail: {ami: 0.667}, truncated: {ami: 0}, two_turns: {ami: 1.5}, pause: {ami: 0.5},
     leading_silence: {ami: 0}}
  judge: paper-word-list
  eager: false
  builtin_patterns: []
  cut_in_pause: 0
  silence: zeros
train:
  distillation: 0
  steps: 12000
  batch_size: 8
  learning_rate: 2.0e-4
  final_learning_rate: 1.0e-5
  warmup_steps: 100
  weight_decay: 0.01
  decision_weight: 1
  holdout_every: 500
  save_every: 500
policy:
  schedule: grid
  chunk: 0.5
  gate: rms
  rms_threshold: 1.0e-3
  rollback: 5
  context_bias: 0
  count_inner_markers: true
  reject_other_voices: false
  max_segment: 20
  threshold: 0.5
  confirm_horizon: 0
  timeout: 3
eval:
  sets:
    ami:
      dev: [{kind: ami-paper-stretches, path: ami, split: dev, count: 25}]
      test: [{kind: ami-paper-stretches, path: ami, split: test, count: 100}]
  detectors: [rms, silero, zero, random]
  conditions: [zeros, clean]
  thresholds: [0.5]
  doubt_waits: [0]
  confirm_horizons: [0, 1, 2]
  timeouts: [3]
  keep_policy: true
