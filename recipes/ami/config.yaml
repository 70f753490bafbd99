# An adapter against every detector on AMI's real headset channels. Needs corpus=DIRECTORY, the directory of the corpus.
eval:
  keep_policy: true
  detectors: [smart-turn, silero, rms, gate, zero, random]
  conditions: [clean, mulaw, noise20, noise10, quiet, zeros]
  sets:
    ami:
      dev: [{kind: ami-stretches, path: ., split: dev, count: 25}]
      test: [{kind: ami-stretches, path: ., split: test, count: 100}]
