"""One contract for each kind of component. A component's options are its constructor's arguments."""
