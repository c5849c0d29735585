# `paper` with Claude Opus 4.8 as teacher and consolidator, since the paper's Opus 4.5 retires on 2027-01-22.
# Its results are not those of the paper's teacher. It has been checked by dry run only.
extends: paper
roles:
  teacher: &opus
    model: claude-opus-4-8
    # CHECK THESE against the current price list. Dollars for a million tokens.
    prices: {input: 5, output: 25, cached: 0.5, cache_write: 6.25}
  consolidator: *opus
