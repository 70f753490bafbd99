# Tests how far a forecast head transfers: it is fitted on callers of six task types.
# Needs corpus=DIRECTORY, and the development LoRA that README.md trains.
model: {base: openai/whisper-base, rank: 32, start: runs/six-tasks/adapter}
forecast:
  sources:
    - kind: harper-valley
      path: harper-valley
      side: caller
      split: train
      tasks: &tasks [check balance, get branch hours, order checks, reset password, schedule appointment, transfer money]
      count: 80
  conditions: [clean, clean, mulaw, noise20]
eval:
  sets:
    unseen_tasks:
      dev: [{kind: harper-valley, path: harper-valley, side: caller, split: dev, tasks: *tasks, count: 20}]
      test: [{kind: harper-valley, path: harper-valley, side: caller, split: test, tasks: [pay bill, replace card]}]
    readers:
      test: [{path: speechocean762/test.jsonl, one_turn: true, count: 120}]
  detectors: [smart-turn-silero]
  clips: 0
