"""The site's own scheduling rules, which a rescheduled replay follows.

`record` says what a rule is, and `tables` turns the rules into the kernel's arrays. `learning`
finds them in the earlier part of a log, and `words` says them among a result's assumptions.
"""
