"""The benchmark suite `models`, which times real models with trunnion and with other engines."""
