"""The `accounting` file of Grid Engine: Sun's and its heirs, Univa's and Altair's."""
