# The table of Chattopadhyay, Erdmann and Ostendorf (arXiv 2608.22101). It has not been run on the real weights or corpora.
# Needs corpus=DIRECTORY holding callhome/ and switchboard/, and the nemo extra.
states:
  models:
    114M: nemo:nvidia/stt_en_fastconformer_hybrid_large_streaming_multi
    0.6B: nvidia/nemotron-speech-streaming-en-0.6b
  sets:
    CallHome:
      dev: [{kind: callhome, path: callhome, split: dev}]
      test: [{kind: callhome, path: callhome, split: test}]
    Switchboard:
      test: [{kind: switchboard, path: switchboard, split: test}]
