# The shipped adapter under each state policy, on streams with long gaps and backchannels. Needs corpus=DIRECTORY.
policy: {gate: adaptive}
eval:
  keep_policy: true
  states: [fresh, continuous, carry, rollback]
  detectors: []
  forecast_thresholds: [0.8]
  clips: 0
  sets:
    spliced AN4:
      dev: [{kind: spliced-calls, path: an4/dev.jsonl, count: 3}]
      test: [{kind: spliced-calls, path: an4/test.jsonl, count: 10}]
    spliced readers:
      dev: [{kind: spliced-calls, path: speechocean762/dev.jsonl, count: 3}]
      test: [{kind: spliced-calls, path: speechocean762/test.jsonl, count: 10}]
    dialogue:
      dev: [{kind: voiced-ami, path: ami, split: dev, count: 3}]
      test: [{kind: voiced-ami, path: ami, split: test, count: 16}]
    calls:
      test: [{kind: calls, path: calls}]
