"""JSON schemas that are small, and costly to validate against."""


def doubling_references(levels, keyword="allOf"):
    """Each definition refers twice to the next."""
    definitions = {f"d{levels}": {"type": "object"}}
    for level in range(levels):
        definitions[f"d{level}"] = {keyword: [{"$ref": f"#/$defs/d{level + 1}"}] * 2}
    return {"$defs": definitions, "$ref": "#/$defs/d0"}
