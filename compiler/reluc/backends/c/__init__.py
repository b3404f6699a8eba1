"""The `c` form: a plan as constant tables, and the few loops that run them.

    Plan --tables.py--> Tables --code.py--> law.c and law.h --writing.py--> checked, and on disk

The C itself is in source.c.in and header.h.in.
"""
