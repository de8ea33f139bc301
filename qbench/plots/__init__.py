"""Charts, each written once as plain data: the workbench draws it as SVG, and `figure` with matplotlib."""
