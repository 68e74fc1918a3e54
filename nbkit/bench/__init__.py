"""Time nbkit's step, operators and DGL layers beside their peers. `timing` has the method."""
