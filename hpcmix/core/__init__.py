"""What every layer shares: errors, arrays and devices, the ambient plan and the record."""
