# The unified pool on whisper-base, in under 30 minutes of training on two cores.
# Needs corpus=DIRECTORY; recipes/corpus builds that directory.
model: {base: openai/whisper-base, rank: 32}
pool:
  sources:
    - {path: speechocean762/train.jsonl, weight: 36}
    - {path: librispeech/train.jsonl, count: 700, weight: 22}
    - {path: an4/train.jsonl, count: 400, weight: 3}
    - {kind: piper, split: train, count: 660, weight: 19}
    - {kind: ami-phrases, path: ami, split: train, count: 540, weight: 12}
    - {kind: primock-phrases, path: primock57/transcripts.tar.xz, split: train, count: 300, weight: 8}
    - {kind: words, path: fsdd/train.jsonl, speakers: [jackson, nicolas, theo], dictation: true, weight: 35}
    - {path: an4/train.jsonl, dictation: true, weight: 35}
    - {kind: dictated, split: train, count: 200, dictation: true, weight: 25}
    - {kind: dictated, split: train, patterns: [email, name], count: 300, dictation: true, weight: 15}
  holdout_sources:
    - {path: speechocean762/dev.jsonl, count: 120, weight: 60}
    - {path: librispeech/dev.jsonl, count: 60, weight: 40}
    - {kind: words, path: fsdd/train.jsonl, speakers: [yweweler], dictation: true}
    - {path: an4/dev.jsonl, dictation: true}
  size: 7000
  holdout_size: 144
  max_seconds: 18
  shares:
    {complete: 3, no_tail: 1, truncated: 2, two_turns: 1, pause: 3, long_tail: 0.5, silence: 1.5, leading_silence: 0.5,
     eager: 2.5, hesitation: 15, prefix: 3, replay: 20, dictation: 23, recued: 7, profile: 7, wrong_profile: 3,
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
  impulses: [rooms/rir2.flac, rooms/rir3.flac, rooms/rir4.flac]
train:
  {steps: 1100, batch_seconds: 35, learning_rate: 8.0e-4, warmup_steps: 30, decision_weight: 6, distillation: 0,
   holdout_every: 1100}
# max_segment fits a card number. At exactly 0.3 s of silence, a model that is trained with the eager marker is uncertain.
policy: {max_segment: 18, silence_steps: [0.35, 0.55, 0.8]}
eval:
  sets:
    readers:
      dev: [{path: speechocean762/dev.jsonl, one_turn: true}]
      test: [{path: speechocean762/test.jsonl, one_turn: true}]
    orders:
      test: [{path: picovoice/test.jsonl, one_turn: true, vad: true}]
  # Long enough for the pauses of a dictated number.
  timeouts: [1.5, 2]
  # These leave a margin for sampling error from 90% of turns ended by the marker at a median latency of 0.39 s.
  max_median_latency: 0.37
  max_mean_delay: 0.47
  min_model_share: 0.92
