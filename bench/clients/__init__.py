"""Programs that take netfold's arguments, make one library call, and print its time in seconds."""
