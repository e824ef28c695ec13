"""The follow graph: its blocks, the exchange between them, and a generator."""
