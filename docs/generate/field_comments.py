"""A Griffe extension for the Python reference, which shows a field's trailing comment as its docstring."""

import griffe


class FieldComments(griffe.Extension):
    def on_attribute_instance(self, *, attr, agent, **_):
        if attr.docstring or "property" in attr.labels:
            return
        comment = agent.code.splitlines()[attr.endlineno - 1].partition("  # ")[2]
        is_record_field = attr.parent.is_class and attr.annotation is not None and agent.current.name != "__init__"
        if comment or is_record_field:  # the reference omits members without a docstring
            attr.docstring = griffe.Docstring(comment[:1].upper() + comment[1:], parent=attr)
