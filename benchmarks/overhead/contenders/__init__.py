"""Each has build, run, arun, astream, and stream if the library streams without an event loop."""
