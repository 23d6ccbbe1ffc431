"""`saga test`: the cases in turn, the probes round them, and what they show."""
