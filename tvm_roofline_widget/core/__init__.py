"""What every other package stands on.

Tools: `errors`, `words`, `progress`, `gc_pause`, and `writing`, `text` and `schema` for files.
Data, in the order that a profile meets it: `work`, `layers`, `timeline`, `findings`, `roofs`,
`roofline`, `rows`; then `changes` (a comparison), `sweep` and `steps` (of `optimize`).
Verdicts on two versions: `paired` (their times) and `comparator` (their outputs).
"""
