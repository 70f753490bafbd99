# The second stage of the pretrained adapter's recipe: real calls, spoken numbers and the forecast heads.
# Needs corpus=DIRECTORY, which recipes/corpus builds, and model.start=ADAPTER, the result of `unified`.
model: {base: openai/whisper-base, rank: 32}
pool:
  sources:
    - {kind: harper-valley, path: harper-valley, side: caller, split: train, weight: 50}
    - {kind: harper-valley, path: harper-valley, side: agent, split: train, count: 40, weight: 3}
    - {path: speechocean762/train.jsonl, count: 900, weight: 13}
    - {path: librispeech/train.jsonl, longest: 16, weight: 22}
    - {path: an4/train.jsonl, count: 250, weight: 3}
    - {kind: piper, split: train, count: 600, weight: 9}
    - {kind: words, path: fsdd/train.jsonl, speakers: [jackson, nicolas, theo], dictation: true, weight: 30}
    - {path: an4/train.jsonl, dictation: true, weight: 45}
    - {kind: dictated, split: train, count: 130, dictation: true, weight: 15}
    - {kind: dictated, split: train, patterns: [email, name], count: 110, dictation: true, weight: 10}
  holdout_sources:
    - {kind: harper-valley, path: harper-valley, side: caller, split: dev, count: 15, weight: 50}
    - {path: speechocean762/dev.jsonl, count: 40, weight: 25}
    - {path: librispeech/dev.jsonl, count: 30, weight: 25}
    - {kind: words, path: fsdd/train.jsonl, speakers: [yweweler], dictation: true}
    - {path: an4/dev.jsonl, dictation: true}
  size: 9000
  holdout_size: 57
  max_seconds: 22
  shares:
    {complete: 3, no_tail: 1, truncated: 6, two_turns: 3, pause: 3, long_tail: 0.3, silence: 1.5, noise: 4,
     leading_silence: 0.5, eager: 1, hesitation: 35, prefix: 2, replay: 20, dictation: 10, recued: 1.5, profile: 4,
     wrong_profile: 1.6, hotwords: 3, wrong_hotwords: 1.5}
  spoken_numbers: true
  forecast_cut_share: 0.55
  previous_turn_share: 0.4
  restyle_model: openai/whisper-tiny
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
    # Background voices.
    - librispeech/audio/4507-16021-0047.ogg
    - librispeech/audio/7021-79730-0003.ogg
  telephone_share: 0.5
  squelch_share: 0.12
  impulses: [rooms/rir2.flac, rooms/rir3.flac, rooms/rir4.flac]
train:
  steps: 860
  batch_seconds: 32
  learning_rate: 3.5e-4
  warmup_steps: 30
  # Strong, to keep the transcripts close to the base model's.
  weight_decay: 0.8
  decision_weight: 4
  augment: true
  holdout_every: 860
forecast:
  sources:
    - {kind: harper-valley, path: harper-valley, side: caller, split: train, count: 300}
    - {kind: harper-valley, path: harper-valley, side: agent, split: train, count: 25}
    - {path: speechocean762/train.jsonl, one_turn: true, count: 600}
    - {path: an4/train.jsonl, one_turn: true, count: 250}
  conditions: [clean, clean, mulaw, noise20]
# hold_wait exceeds a slow reader's pauses between groups of digits.
policy: {max_segment: 18, hold_wait: 2.7}
eval:
  sets:
    callers:
      dev: [{kind: harper-valley, path: harper-valley, side: caller, split: dev, count: 40}]
      test: [{kind: harper-valley, path: harper-valley, side: caller, split: test}]
  detectors: [silero]
  forecast_thresholds: [0.5, 0.6, 0.7, 0.75, 0.8, 0.85, 0.9, 0.95]
  clips: 0
