"""The parts of an open workbench. Each has a module of the same name in static/, which draws it."""
