"""The primitives that training is written in.

kernels states and guards them, reference and native implement them, and backend chooses.
"""
