"""The hardware that a job will run on: this machine, a cluster that is asked, or one that is described."""
