"""What every part uses: errors, progress, boxes, argument checks and ragged arrays."""
