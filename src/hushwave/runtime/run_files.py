"""The names of the files in a training run's directory."""

RECIPE = "recipe.toml"
RESUME_STATE = "resume.pt"
LAST_WEIGHTS = "last.safetensors"
BEST_WEIGHTS = "best.safetensors"
VALIDATION_HISTORY = "validation.json"
EXPORTED_MODEL = "model.onnx"
