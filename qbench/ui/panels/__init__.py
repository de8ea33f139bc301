"""The parts of the page. The modules in static/ draw what these publish."""
