"""Time nbkit's step, operators and DGL layers beside their peers. `race` has the method."""
