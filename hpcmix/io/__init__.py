"""Reading users' files.

These modules import `scipy` bare, so that its packages are loaded only for files that need them.
"""
