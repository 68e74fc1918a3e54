"""`choose_device` for a Python caller, whose errors say device="cpu" and not --device cpu."""

from nbkit.backends import devices
from nbkit.keywords import keyword_errors
from nbkit.vendors import device_kinds

choose_device = keyword_errors({"device": device_kinds()})(devices.choose_device)
