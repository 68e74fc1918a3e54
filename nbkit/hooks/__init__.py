"""Change other libraries as they are imported, in memory only, and change them back.

A bridge describes its library in a `Library`, and `nbkit/bridges.py` lists it. One import finder
then serves it here, in child processes, under `%load_ext nbkit`, `nbkit run` and autoload.
Nothing in this package imports torch until the program has.
"""
