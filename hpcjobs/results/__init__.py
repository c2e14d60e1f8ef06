"""From result files to each seed's score, summaries over seeds, comparisons, tables and reports.

`source` finds the groups of results, `summary` scores them on a metric, and `comparison` tests their
differences. `formats`, `exports`, `verdicts`, `frame` and `report` present what those found.
"""
