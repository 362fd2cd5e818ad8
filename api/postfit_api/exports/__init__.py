"""A fit's draws as files for other tools. Each writer yields bytes, and holds only a batch in memory."""
