# The pretrained adapter's dictation, context, noise and WER probes. Needs corpus=DIRECTORY.
eval:
  keep_policy: true
  detectors: []
  clips: 0
  noises: [noise/kitchen.flac, noise/noise5.flac, noise/people_talking.flac]
  probes:
    digits: fsdd/test.jsonl
    numbers: 40
    slow_numbers: 20
    noise_clips: 30
    values: {kind: harper-valley, path: harper-valley, side: caller, split: test}
    spelled: 60
    wrong_profiles: 60
    hotwords: {path: librispeech/test.jsonl, count: 40}
    transcription: {path: librispeech/test.jsonl, count: 100}
  sets:
    commands:
      test: [{path: an4/test.jsonl, one_turn: true, count: 4}]
