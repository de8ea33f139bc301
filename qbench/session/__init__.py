"""An open model: the history of its recipe, the thread that computes, and the results that front ends show."""
