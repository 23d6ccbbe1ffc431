"""The operator's half of `saga test`. It stands between the engine and the drivers, and neither knows of it."""
