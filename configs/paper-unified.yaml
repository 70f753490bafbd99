# The unified recipe of Li and Shi (arXiv 2609.04225), for a GPU. It has not been run on the real weights.
# Needs corpus=DIRECTORY holding ami/ (causalturn download-ami), LibriSpeech/train-clean-100 (OpenSLR 12), and
# librispeech/ and fsdd/ from recipes/corpus.
# The paper gives the pool's size and its 20% of replay; it does not give the other shares.
# Silence is digital zeros here, as in the paper. Do not deploy the result: see docs/benchmark.md.
model: {base: Qwen/Qwen3-ASR-0.6B-hf, rank: 32}
pool:
  sources:
    - {path: LibriSpeech/train-clean-100, count: 10000, longest: 9}
    - {kind: ami, path: ami, split: train, count: 20000, longest: 9}
    - {kind: words, path: fsdd/train.jsonl, speakers: [jackson, nicolas, theo], dictation: true}
    - {kind: dictated, split: train, count: 3000, dictation: true}
  holdout_sources:
    - {path: librispeech/dev.jsonl}
    - {kind: ami, path: ami, split: dev, count: 1000}
    - {kind: words, path: fsdd/train.jsonl, speakers: [yweweler], dictation: true}
    - {kind: dictated, split: dev, count: 100, dictation: true}
  size: 20000
  max_seconds: 12
  shares:
    {complete: 12.5, no_tail: 7.5, truncated: 10, two_turns: 12.5, pause: 7.5, long_tail: 2.5, silence: 4,
     leading_silence: 3.5, replay: 20, dictation: 9, profile: 4, wrong_profile: 3, hotwords: 2, wrong_hotwords: 2}
  # AMI's weight in each schema, against LibriSpeech's 1.
  source_weights:
    {complete: {ami: 0.667}, no_tail: {ami: 0.667}, truncated: {ami: 0}, two_turns: {ami: 1.5}, pause: {ami: 0.5},
     leading_silence: {ami: 0}}
  judge: paper-word-list
  eager: false
  builtin_patterns: [phone, email, name]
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
  probes:
    split: dev
    digits: {path: fsdd/train.jsonl, speakers: [yweweler]}
    numbers: 40
    spelled: 60
    wrong_profiles: 60
    transcription: {path: librispeech/dev.jsonl, count: 100}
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
  probes:
    digits: fsdd/test.jsonl
    spelled: 240
    wrong_profiles: 240
    hotwords: librispeech/test.jsonl
    hotwords_later: 100
    transcription: librispeech/test.jsonl
