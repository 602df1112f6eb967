"""Two habits of our docstrings, put as the API reference's parser needs them."""

import re

from griffe import Extension

SHARED_ENTRY = re.compile(r"^    \w+(, \w+)+:", re.MULTILINE)  # one entry for several parameters


class OurDocstrings(Extension):
    def on_instance(self, *, obj, **_):
        if obj.docstring:
            text = obj.docstring.value.replace("\nExample:\n", "\nExamples:\n")
            obj.docstring.value = SHARED_ENTRY.sub(lambda entry: entry[0].replace(", ", ",\N{NO-BREAK SPACE}"), text)
