"""How each system is started, administered and driven."""
