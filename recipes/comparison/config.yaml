# The pretrained adapter, at its stored policy, against Smart Turn and a silence timeout. Needs corpus=DIRECTORY.
eval:
  keep_policy: true
  detectors: [smart-turn-silero, silero]
  forecast_thresholds: [0.5, 0.6, 0.7, 0.75, 0.8, 0.85, 0.9, 0.95]
  clips: 0
  sets:
    callers:
      dev: [{kind: harper-valley, path: harper-valley, side: caller, split: dev, count: 40}]
      test: [{kind: harper-valley, path: harper-valley, side: caller, split: test}]
    readers:
      dev: [{path: speechocean762/dev.jsonl, one_turn: true, count: 20}]
      test: [{path: speechocean762/test.jsonl, one_turn: true, count: 250}]
    dictation:
      dev: [{path: an4/dev.jsonl, one_turn: true, count: 10}]
      test:
        - {path: an4/test.jsonl, one_turn: true}
        - {kind: numbers, path: fsdd/test.jsonl, count: 40}
    orders:
      test: [{path: picovoice/test.jsonl, one_turn: true, vad: true, count: 200}]
