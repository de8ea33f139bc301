"""What every layer needs: errors, atomic files, caches, progress and cancelling."""
