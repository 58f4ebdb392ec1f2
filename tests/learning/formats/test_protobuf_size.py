from opentelemetry.proto.trace.v1.trace_pb2 import ResourceSpans, ScopeSpans, Span, TracesData

from learning.formats.otlp.protobuf_size import has_more_fields


def test_fields_are_counted_at_every_depth_but_not_inside_text():
    span = Span(name="\x12\x00" * 500, kind=1, start_time_unix_nano=5, flags=1)
    scope_spans = ScopeSpans(spans=[span] * 10)
    body = TracesData(resource_spans=[ResourceSpans(scope_spans=[scope_spans])]).SerializeToString()
    assert not has_more_fields(body, TracesData.DESCRIPTOR, limit=52)
    assert has_more_fields(body, TracesData.DESCRIPTOR, limit=51)


def test_damage_is_left_for_the_decoder():
    assert not has_more_fields(b"\x0a" + b"\xff" * 100, TracesData.DESCRIPTOR, limit=5)
