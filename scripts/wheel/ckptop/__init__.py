"""Starts ckptop, which is a Node.js program, from a Python environment."""
