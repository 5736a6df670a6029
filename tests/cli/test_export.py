import pytest


@pytest.mark.parametrize(("options", "expected"), [([], True), (["--float32"], False)])
def test_float32_option_disables_quantization(command, monkeypatch, options, expected):
    calls = []

    def record_call(model, path, facts, *, allow_int8):
        calls.append((path.name, allow_int8))
        return 0.0

    monkeypatch.setattr("hushwave.export.spectral.export_model", record_call)
    assert command("export", "stream", *options).status == 0
    assert calls == [("stream.onnx", expected)]
