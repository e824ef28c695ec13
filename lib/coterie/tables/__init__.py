"""Reading inputs and publishing outputs: the only package that touches storage."""
