"""Shows results in the terminal, as a page, or as files.

Each command has one function in `commands/` that turns its result into a `blocks.Report`.
`terminal.render` and `page.render` can show any such report, and know nothing of the commands.
"""
