"""Time nbkit's training step (race) beside other ways to take the same step (contenders)."""
