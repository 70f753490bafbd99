# Learns your callers' turn-taking: fits a forecast head on the pretrained adapter, with no transcripts.
# Needs corpus=DIRECTORY: two-sided recordings, or the output of `causalturn prepare`.
model: {base: openai/whisper-base, rank: 32, start: shipped}
forecast:
  sources: [{path: ., split: train, vad: true}]
eval:
  sets:
    calls: {dev: [{path: ., split: dev, vad: true}], test: [{path: ., split: test, vad: true}]}
  adapters: {before: shipped}
  detectors: [gate, silero]
  clips: 0
