"""What every package needs: errors, settings, output, and the machine's limits."""
