"""Faster, never different: the limits within which a job gives the results that it gave as written."""
