"""Searching for settings with Optuna.

`space` says what may vary, `job` what one search is, and `study` which trial comes next. `running`
runs the trials, `pruning` stops some, and `outcome` writes the winner's settings and the report.
"""
