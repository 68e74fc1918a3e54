"""Compile the kernels in csrc/ just in time, through torch.utils.cpp_extension.

recipe says what to build, from sources and toolchains; cache keeps what was built; worker does the
compiling in a subprocess; and builder joins them. Only the worker imports torch.
"""
