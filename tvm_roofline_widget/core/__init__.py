"""What every other package stands on.

Tools: `errors`, `words`, `progress`, `gc_pause`, `writing` (files) and `schema` (reading them).
Data, in the order that a profile meets it: `work`, `layers`, `timeline`, `findings`, `roofs`,
`rows`; then `changes` (a comparison), `sweep` and `steps` (of `optimize`).
Verdicts on two versions: `paired` (their times) and `comparator` (their outputs).
"""
