# Spelled names and e-mail addresses with profiles, on whisper-tiny. Needs corpus=DIRECTORY.
model: {base: openai/whisper-tiny, rank: 32}
pool:
  sources:
    - {kind: dictated, split: train, patterns: [email, name], count: 600, dictation: true, weight: 2}
    - {path: an4/train.jsonl, dictation: true}
  holdout_sources: [{path: an4/dev.jsonl, dictation: true}]
  size: 2000
  holdout_size: 24
  max_seconds: 18
  builtin_patterns: [email, name]
  shares: {dictation: 20, profile: 56, wrong_profile: 24}
train:
  {steps: 300, batch_seconds: 30, learning_rate: 1.5e-3, warmup_steps: 20, decision_weight: 6, distillation: 0,
   holdout_every: 300}
# With no logit bias, any copying from the profile is learned in training.
policy: {context_bias: 0, threshold: 0.3, timeout: 1.5, silence_steps: [0.45], max_segment: 18, gate: adaptive}
eval:
  keep_policy: true
  detectors: []
  clips: 0
  thresholds: [0.3]
  doubt_waits: [0]
  confirm_horizons: [0]
  timeouts: [1.5]
  probes: {spelled: 120, wrong_profiles: 500}
  sets:
    spelled:
      dev: [{path: an4/dev.jsonl, one_turn: true, count: 10}]
      test: [{path: an4/test.jsonl, one_turn: true, count: 10}]
