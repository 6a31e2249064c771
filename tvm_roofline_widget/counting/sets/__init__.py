"""Integer set algebra: counts the points of loop nests, and the elements that they reach."""
