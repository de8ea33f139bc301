"""From a plan to the graph that is run and exported."""
