# The supervision of Li and Shi (arXiv 2609.04225). The paper gives only the shares of `causal`.
- {name: offline, shares: {clip_end: 40}}
- {name: truncated, like: offline, shares: {truncated: 25}}
- {name: mixed, like: truncated, shares: {complete: 25}}
- {name: optional-silence, like: mixed, shares: {clip_end: 15, no_tail_fires: 25}}
- {name: same-audio, like: optional-silence, shares: {no_tail: 40}}
- {name: opposed, like: optional-silence, shares: {other_no_tail: 40}}
- name: causal
  shares: {complete: 21, no_tail: 12, truncated: 17, two_turns: 21, pause: 12, long_tail: 4, silence: 7, leading_silence: 6}
- {name: no-minimal-pairs, like: causal, shares: {no_tail: 0}}
- {name: no-silence, like: causal, shares: {silence: 0, leading_silence: 0}}
- {name: no-pauses, like: causal, shares: {pause: 0}}
# Every example that has a silence after speech is labeled by who spoke next. It needs recordings with turns.
- {name: next-speaker, shares: {call_stop: 64, no_tail: 12, truncated: 17, silence: 7}}
- {name: zeros, like: causal, set: {pool.silence: zeros}}
