"""From a program to layers: pair, schedule, carry, assemble."""
