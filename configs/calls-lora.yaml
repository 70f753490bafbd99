# Fine-tunes the pretrained adapter's LoRA on your own calls, and then fits a forecast head.
# Needs corpus=DIRECTORY: the output of `causalturn prepare`, or a directory of recordings.
model: {base: openai/whisper-base, rank: 32, start: shipped}
pool:
  sources:
    - {path: ., split: train}
    # Prevents forgetting of dictation, which the calls may not contain.
    - {kind: dictated, split: train, count: 120, dictation: true}
  holdout_sources:
    - {path: ., split: dev}
    - {kind: dictated, split: dev, count: 12, dictation: true}
  size: 2000
  holdout_size: 96
  max_seconds: 18
  squelch_share: 0.12
  previous_turn_share: 0.3
  shares: {complete: 6, no_tail: 3, truncated: 4, two_turns: 4, pause: 5, silence: 3, eager: 3, hesitation: 34, prefix: 3,
           replay: 20, dictation: 12, recued: 3}
train:
  steps: 240
  batch_seconds: 35
  learning_rate: 1.5e-4
  warmup_steps: 20
  decision_weight: 6
  holdout_every: 80
forecast:
  sources: [{path: ., split: train}]
eval:
  sets:
    calls: {dev: [{path: ., split: dev}], test: [{path: ., split: test}]}
  adapters: {before: shipped}
  detectors: [gate, silero]
  with_context: true
  clips: 0
