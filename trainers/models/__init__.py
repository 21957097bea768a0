"""The models. `registry` lists them by name, and `base` defines their interface."""
