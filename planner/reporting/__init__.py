"""A schedule and its runner go in, and tables, text, pages and traces come out.

`measurements` times steps and calls, and the rest only lays figures out.
"""
