"""Flattens an OpenAPI document into what each route accepts."""

LIMITS = {
    "minimum": ["minimum", "exclusiveMinimum", "minLength", "minItems"],
    "maximum": ["maximum", "exclusiveMaximum", "maxLength", "maxItems"],
}


def resolve(schema, document):
    """Follow a reference. Those to `$defs` point nowhere in 4c78c2e's document."""
    if reference := schema.get("$ref"):
        target = document["components"]["schemas"].get(reference.split("/")[-1], {})
        return target | {key: value for key, value in schema.items() if key != "$ref"}
    return schema


def alternatives(schema, document):
    """List the members of a union. An `allOf` only ever wraps one reference."""
    schema = resolve(schema, document)
    if options := schema.get("anyOf") or schema.get("oneOf") or schema.get("allOf"):
        return [leaf for option in options for leaf in alternatives(option, document)]
    return [schema]


def describe(name, schema, required, document):
    """Yield a field, then each type that it can have, then the fields inside those."""
    field = {"required": required}
    # An object's default is made of the defaults of its fields.
    if "default" in schema and not isinstance(schema["default"], dict):
        field["default"] = schema["default"]
    yield name, field
    for option in alternatives(schema, document):
        if "type" not in option:
            continue
        properties = option.get("properties", {})
        kind = properties.get("kind", {}).get("const")
        typed_name = f"{name} > as {kind or option['type']}"
        accepted = {"choices": [option["const"]] if "const" in option else option.get("enum")}
        for limit, keywords in LIMITS.items():
            accepted[limit] = next((option[word] for word in keywords if word in option), None)
        yield typed_name, accepted
        for key, inner in properties.items():
            is_required = key in option.get("required", [])
            yield from describe(f"{typed_name} > {key}", inner, is_required, document)
        if "items" in option:
            yield from describe(f"{typed_name} > items", option["items"], False, document)


def describe_operation(name, operation, document):
    yield name, {}
    for parameter in operation.get("parameters", []):
        if parameter["in"] != "path":
            inner_name = f"{name} > {parameter['in']} {parameter['name']}"
            required = parameter.get("required", False)
            yield from describe(inner_name, parameter["schema"], required, document)
    if body := operation.get("requestBody"):
        content = body["content"]
        schema = (content.get("application/json") or content["multipart/form-data"])["schema"]
        yield from describe(f"{name} > body", schema, body.get("required", False), document)


def route_name(method, path):
    """Name a route without the names of its path's parameters, which no client sends."""
    parts = ["{}" if part.startswith("{") else part for part in path.split("/")]
    return f"{method.upper()} {'/'.join(parts)}"


def describe_routes(document):
    routes = {}
    for path, operations in document["paths"].items():
        for method, operation in operations.items():
            routes.update(describe_operation(route_name(method, path), operation, document))
    return routes
