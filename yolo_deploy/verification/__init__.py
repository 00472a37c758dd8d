"""Whether two stages of one model agree, and where they part if they do not."""
