"""One module or folder for each command. Its function `report` lays out the command's result."""
