"""The hardware that a job will run on: this machine, or a cluster, which a file may describe."""
