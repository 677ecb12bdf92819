"""The two halves of a resumable job: launching it on devices, and the journal of its results."""
