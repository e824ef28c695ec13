"""The commands: each reads its inputs, calls stages and publishes."""
