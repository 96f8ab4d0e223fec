"""`hpcmix report`: one HTML page about a run, finished or not."""
