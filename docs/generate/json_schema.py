"""The JSON Schema of scenario files."""

import json
from pathlib import Path

from key_metadata import UNION_CLASS, format_default, format_description, walk_tables
from pydantic.json_schema import GenerateJsonSchema

from uavsim.scenario import Scenario

JSON_SCHEMA_PATH = Path(__file__).parents[1] / "scenario.schema.json"


class TomlSchemaGenerator(GenerateJsonSchema):
    """Generates the schema of the raw TOML values, instead of pydantic's schema of the parsed values."""

    def function_before_schema(self, schema):
        parsed_schema = super().function_before_schema(schema)
        if schema["schema"]["type"] in ("float", "int"):  # a quantity
            return {"type": ["string", "number"]}
        if parsed_schema.get("type") == "array":  # a scalar is shorthand for a pair, or for a one-item list
            return {"anyOf": [parsed_schema, parsed_schema["items"]]} if parsed_schema["items"] else {}
        if "$ref" in parsed_schema:  # a scalar is shorthand for the table's main key
            return {"anyOf": [parsed_schema, {"type": ["string", "number"]}]}
        return parsed_schema

    def nullable_schema(self, schema):
        return self.generate_inner(schema["schema"])  # TOML has no null

    def tuple_schema(self, schema):
        array_schema = super().tuple_schema(schema)
        if items := array_schema.pop("prefixItems", None):  # draft 7 has no prefixItems
            array_schema["items"] = items[0] if all(item == items[0] for item in items) else {"anyOf": items}
        return array_schema

    def field_title_should_be_set(self, schema):
        return False


def build_plugin_table_rule(top_level_keys):
    """Return keywords that accept an unknown top-level table, unless a key of a built-in mission is present."""
    mission_keys = [key for key in top_level_keys if key not in Scenario.get_field_names_by_key()]
    return {
        "additionalProperties": {"type": "object", "description": "The table of a plug-in mission"},
        "if": {"anyOf": [{"required": [key]} for key in mission_keys]},
        "then": {"properties": dict.fromkeys(top_level_keys, True), "additionalProperties": False},
    }


def render_json_schema():
    """Return the JSON Schema in draft 7, which TOML editors support."""
    schema = UNION_CLASS.model_json_schema(ref_template="#/definitions/{model}", schema_generator=TomlSchemaGenerator)
    definitions = schema.pop("$defs")
    for _, config_class in walk_tables():
        properties = (schema if config_class is UNION_CLASS else definitions[config_class.__name__])["properties"]
        for name, field in config_class.model_fields.items():
            key_schema = properties[field.alias or name]
            for pydantic_keyword in ("source", "default", "ge", "le"):
                key_schema.pop(pydantic_keyword, None)
            if field.description:
                key_schema["description"] = format_description(field)
            if (default := format_default(name, field)) is not None:
                key_schema["default"] = default
    schema |= build_plugin_table_rule(schema["properties"]) | {"definitions": definitions}
    dialect = {"$schema": "http://json-schema.org/draft-07/schema#"}
    return json.dumps(dialect | schema, indent=1, ensure_ascii=False) + "\n"
