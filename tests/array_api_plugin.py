"""A pytest plugin for the standard's own suite, which `make array-api` loads with `-p`."""

from hypothesis import Phase, settings

# Shrinking a failure compiles a program for each attempt. The suite's profile inherits from this.
settings.register_profile("no-shrinking", phases=[Phase.explicit, Phase.generate], database=None)
settings.load_profile("no-shrinking")
