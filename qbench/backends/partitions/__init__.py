"""Running a graph in partitions, so that an edit reruns only those that it affects."""
