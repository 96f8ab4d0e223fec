"""The `hpcmix` command."""
