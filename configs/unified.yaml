# The first stage of the pretrained adapter's recipe: the unified pool on whisper-base, with augmentation.
# Needs corpus=DIRECTORY; recipes/corpus builds that directory.
model: {base: openai/whisper-base, rank: 32}
pool:
  sources:
    - {path: speechocean762/train.jsonl, weight: 27}
    - {path: librispeech/train.jsonl, weight: 18}
    - {path: librispeech/train.jsonl, longest: 22, weight: 12}
    - {path: an4/train.jsonl, count: 400, weight: 2}
    - {kind: piper, split: train, count: 1500, weight: 13}
    - {kind: ami-phrases, path: ami, split: train, count: 3000, weight: 19}
    - {kind: primock-phrases, path: primock57/transcripts.tar.xz, split: train, count: 1500, weight: 9}
    - {kind: words, path: fsdd/train.jsonl, speakers: [jackson, nicolas, theo], dictation: true, weight: 30}
    - {path: an4/train.jsonl, dictation: true, weight: 40}
    - {kind: dictated, split: train, count: 450, dictation: true, weight: 25}
    - {kind: dictated, split: train, patterns: [email, name], count: 600, dictation: true, weight: 15}
  holdout_sources:
    - {path: speechocean762/dev.jsonl, count: 120, weight: 60}
    - {path: librispeech/dev.jsonl, count: 60, weight: 40}
    - {kind: words, path: fsdd/train.jsonl, speakers: [yweweler], dictation: true}
    - {path: an4/dev.jsonl, dictation: true}
  size: 30000
  holdout_size: 180
  max_seconds: 25
  shares:
    {complete: 2, no_tail: 1, truncated: 3, two_turns: 3, pause: 3, long_tail: 0.5, silence: 1.5, leading_silence: 0.5,
     eager: 2.5, hesitation: 18, prefix: 2, replay: 20, dictation: 20, recued: 5, profile: 8, wrong_profile: 3,
     hotwords: 5, wrong_hotwords: 2}
  noises:
    - noise/car_horn.flac
    - noise/dog_bark.flac
    - noise/engine_idling.flac
    - noise/noise1.flac
    - noise/noise2.flac
    - noise/noise3.flac
    - noise/noise4.flac
    - noise/ringing_phone.flac
    - noise/siren.flac
  telephone_share: 0.4
  squelch_share: 0.12
  impulses: [rooms/rir2.flac, rooms/rir3.flac, rooms/rir4.flac]
train:
  steps: 2400
  batch_seconds: 50
  learning_rate: 6.0e-4
  warmup_steps: 60
  # Strong, to keep the transcripts close to the base model's.
  weight_decay: 1.2
  decision_weight: 6
  augment: true
  holdout_every: 2400
# max_segment fits a card number, and the timeout exceeds its pauses. At 0.45 s the model reliably detects the silence,
# so a low p_end reflects the words and lengthens the endpoint delay. At the eager step, it does not yet.
policy: {threshold: 0.1, eager_threshold: 0.1, doubt_wait: 0.9, timeout: 1.4, silence_steps: [0.45, 0.8], max_segment: 18}
eval:
  sets:
    readers:
      dev: [{path: speechocean762/dev.jsonl, one_turn: true}]
      test: [{path: speechocean762/test.jsonl, one_turn: true}]
    orders:
      test: [{path: picovoice/test.jsonl, one_turn: true, vad: true}]
  keep_policy: true
  thresholds: [0.03, 0.1, 0.3, 0.6]
  doubt_waits: [0, 0.3, 0.6, 0.9]
  confirm_horizons: [0]
  timeouts: [1.4]
