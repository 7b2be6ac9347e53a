"""Hugging Face. It runs as a process of its own, so that a cancel can end a download at once.

Reads a `Request` from standard input, and prints a `Listing`.
"""

import json
import sys
from fnmatch import fnmatch
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from pydantic import BaseModel

# In the order that vLLM prefers them.
WEIGHTS = ("consolidated*.safetensors", "*.safetensors", "*.bin", "*.pt", "*.gguf")
_OTHER_FORMATS = ("*/*", "*.onnx", "*.h5", "*.msgpack", "*.pth", "*.ot", "*.tflite", *WEIGHTS)


class Request(BaseModel):
    repository: str
    revision: str | None
    cache: str | None
    token: str | None
    endpoint: str | None
    consolidated: bool = True  # false when --load-format asks for another format
    download: list[str] = []


class Listing(BaseModel):
    revision: str = ""
    files: dict[str, int] = {}  # those that the engine needs, with their sizes
    ids: dict[str, str] = {}  # hashes of their contents, where those are known
    config: dict[str, Any] = {}
    hopeless: str | None = None  # the repository is missing or gated
    failure: str | None = None  # anything else


def weights_among(names: list[str]) -> list[str]:
    """Picks the weights in one format, since repositories often hold them in several."""
    top = [name for name in names if "/" not in name and "training_args" not in name]
    by_format = ([name for name in top if fnmatch(name, pattern)] for pattern in WEIGHTS)
    return next(filter(None, by_format), [])


def answer(request: Request) -> Listing:
    from huggingface_hub import errors

    name = request.repository
    try:
        return _ask(request)
    except errors.GatedRepoError:
        fix = "accept its terms on Hugging Face, and give the candidate an HF_TOKEN"
        return Listing(hopeless=f"{name} is gated; {fix}")
    except errors.RevisionNotFoundError:
        return Listing(hopeless=f"{name} has no revision {request.revision}")
    except (errors.RepositoryNotFoundError, errors.HFValidationError):
        return Listing(hopeless=f"there is no repository {name}, or it needs an HF_TOKEN")
    except Exception as error:
        return Listing(failure=f"{type(error).__name__}: {str(error).partition(chr(10))[0]}")


def _ask(request: Request) -> Listing:
    from huggingface_hub import HfApi, hf_hub_url

    api, name = HfApi(endpoint=request.endpoint, token=request.token), request.repository
    if request.download:
        api.snapshot_download(
            name,
            revision=request.revision,
            cache_dir=request.cache,
            allow_patterns=request.download,
        )
        return Listing()
    info = api.model_info(name, revision=request.revision, files_metadata=True)
    sizes = {each.rfilename: each.size for each in info.siblings or []}
    small = [each for each in sizes if not any(fnmatch(each, form) for form in _OTHER_FORMATS)]
    usable = [each for each in sizes if request.consolidated or not fnmatch(each, WEIGHTS[0])]
    weights, listing = weights_among(usable), Listing(revision=info.sha or "")
    for file in (*weights, *small):
        # Anyone may list a gated repository; only asking for a file shows whether we may have it.
        if sizes[file] is None or file in weights[:1]:
            url = hf_hub_url(name, file, revision=info.sha, endpoint=request.endpoint)
            sizes[file] = api.get_hf_file_metadata(url=url).size
        listing.files[file] = sizes[file] or 0
    for each in info.siblings or []:
        if content := each.lfs.sha256 if each.lfs else each.blob_id:
            listing.ids[each.rfilename] = content
    if "config.json" in sizes:
        with TemporaryDirectory() as folder:
            saved = api.hf_hub_download(name, "config.json", revision=info.sha, cache_dir=folder)
            listing.config = json.loads(Path(saved).read_text())
    return listing


if __name__ == "__main__":
    print(answer(Request.model_validate_json(sys.stdin.read())).model_dump_json())
