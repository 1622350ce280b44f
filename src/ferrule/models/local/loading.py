"""Finds a model's files and loads them, once in a process."""

import json
import threading
from collections import deque
from functools import cache
from importlib import import_module
from pathlib import Path
from typing import TYPE_CHECKING, Any

from ferrule.errors import BadRequestError, FerruleError, NetworkError

if TYPE_CHECKING:
    from ferrule.models.local.decoding import Context
    from ferrule.models.local.engine import Engine

# By provider, which is also the name of the extra that installs it.
_ENGINES = {"local": ("torch_engine", "TorchEngine"), "mlx": ("mlx_engine", "MlxEngine")}
_FILES = ["*.json", "*.safetensors", "*.jinja", "*.txt", "*.model", "*.tiktoken"]
_CONTEXTS_KEPT = 2
_loading = threading.Lock()


class Loaded:
    def __init__(self, folder: Path, engine: "Engine") -> None:
        from llguidance.hf import from_tokenizer

        from ferrule.models.local.template import ChatTemplate

        self.engine = engine
        self.template = ChatTemplate(folder)
        config = _read_json(folder / "config.json")
        config = config | config.get("text_config", {})
        self.context_window: int | None = config.get("max_position_embeddings")
        tokenizer = self.template.tokenizer
        ends = [tokenizer.eos_token_id, _read_json(folder / "generation_config.json").get("eos_token_id")]
        self.vocabulary = from_tokenizer(
            tokenizer,
            n_vocab=max(config.get("vocab_size", 0), len(tokenizer)),
            eos_token=list(
                dict.fromkeys(n for end in ends for n in (end if isinstance(end, list) else [end]) if n is not None)
            ),
        )
        self.idle: deque[Context] = deque(maxlen=_CONTEXTS_KEPT)


def load(provider: str, name: str) -> Loaded:
    with _loading:
        return _load(provider, name)


@cache
def _load(provider: str, name: str) -> Loaded:
    module, engine = _ENGINES[provider]
    try:
        import_module("llguidance")
        make_engine = getattr(import_module(f"{__package__}.{module}"), engine)
    except ImportError as error:
        raise FerruleError(
            f"{provider}: models need the {provider} extra ({error.name or 'a package'} is missing). "
            f"Run pip install '.[{provider}]' in your Ferrule checkout."
        ) from error
    folder = _find(name)
    try:
        return Loaded(folder, make_engine(folder))
    except FerruleError:
        raise
    except Exception as error:  # Each framework and file format has errors of its own.
        reason = str(error).strip().partition("\n")[0].rstrip(".")
        raise BadRequestError(
            f"Cannot load {name}: {reason}. It must be a chat model with safetensors weights."
        ) from error


def _find(name: str) -> Path:
    path = Path(name).expanduser()
    if path.suffix == ".gguf":
        raise BadRequestError(
            f"{name} is a GGUF file. Serve it with llama-server or Ollama, and use llamacpp: or ollama:."
        )
    if (path / "config.json").is_file():
        return path
    if path.exists() or name.startswith(("/", ".", "~")):
        raise BadRequestError(f"There is no model in {name}. Name a folder that holds config.json and the weights.")
    return _download(name)


def _download(name: str) -> Path:
    from huggingface_hub import errors, snapshot_download

    try:
        # Once it is here, a model starts at once and without a network.
        folder = Path(snapshot_download(name, allow_patterns=_FILES, local_files_only=True))
        if _is_whole(folder):
            return folder
    except (OSError, ValueError):
        pass
    try:
        return Path(snapshot_download(name, allow_patterns=_FILES))
    except errors.GatedRepoError as error:
        raise BadRequestError(f"{name} is gated. Accept its terms on huggingface.co, then set HF_TOKEN.") from error
    except Exception as error:  # The hub's own errors, and those of its HTTP clients.
        response = getattr(error, "response", None) or getattr(error.__cause__, "response", None)
        if isinstance(error, errors.HFValidationError) or getattr(response, "status_code", 0) in (401, 403, 404):
            raise BadRequestError(
                f"Hugging Face has no model {name} that you can read. Check the name (owner/model), or give a folder."
            ) from error
        raise NetworkError(
            f"Cannot download {name} ({type(error).__name__}). Check the network and the disk, or give a folder."
        ) from error


def _is_whole(folder: Path) -> bool:
    """An interrupted download leaves some of the files."""
    shards = _read_json(folder / "model.safetensors.index.json").get("weight_map", {"": "model.safetensors"}).values()
    return all(
        (folder / file).is_file() for file in {"config.json", "tokenizer.json", "tokenizer_config.json", *shards}
    )


def _read_json(path: Path) -> dict[str, Any]:
    return dict(json.loads(path.read_bytes())) if path.is_file() else {}
