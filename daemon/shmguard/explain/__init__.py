"""From a job's log to the cause of its error.

`logscan` finds the symptom with `signatures`. `lookup` collects the `evidence` that the user may
see. `by_name` and `by_circumstance` find each candidate cause in it, and `diagnosis` answers.
"""
