"""Install torch and the numeric stack: plan from a Machine, then apply with pip."""
