"""The last good configuration, kept so that a bad or lost ConfigMap changes nothing, ever."""

import contextlib
import logging
import threading
from collections.abc import Mapping
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import msgspec

from agent.store import statefile

log = logging.getLogger(__name__)

FILE_NAME = "configuration.json"
_VERSION = 1
_RETRY_S = 5.0


class _Content(statefile.Versioned):
    text: str
    # The node's labels under which the text was last valid.
    labels: dict[str, str] = msgspec.field(default_factory=dict)


class LastConfig:
    """Without a directory it keeps nothing."""

    def __init__(self, directory: Path | None) -> None:
        self._path = directory / FILE_NAME if directory else None
        self._saver = ThreadPoolExecutor(1, thread_name_prefix="save configuration")
        self._content = statefile.load(self._path, _Content, _VERSION) if self._path else None

    @property
    def text(self) -> str | None:
        return self._content.text if self._content else None

    @property
    def labels(self) -> Mapping[str, str]:
        return self._content.labels if self._content else {}

    def keep(self, text: str, labels: Mapping[str, str] | None = None) -> None:
        content = _Content(_VERSION, text, dict(labels or {}))
        if content != self._content:
            self._content = content
            self._save_soon(content, is_retry=False)

    def discard(self) -> None:
        """Removes the file for good, so that a later installation does not inherit it."""
        path, self._path = self._path, None
        if path:
            self._saver.submit(path.unlink, missing_ok=True)

    def flush(self) -> None:
        self._saver.submit(lambda: None).result()

    def _save_soon(self, content: _Content, is_retry: bool) -> None:
        if self._path:
            with contextlib.suppress(RuntimeError):  # The process is ending.
                self._saver.submit(self._save, content, is_retry)

    def _save(self, content: _Content, is_retry: bool) -> None:
        if (path := self._path) is None or content is not self._content:
            return
        try:
            statefile.save(path, content, durable=True)
        except OSError as error:
            if not is_retry:
                log.warning("cannot keep the configuration in %s yet: %s", path, error.strerror)
            retry = threading.Timer(_RETRY_S, self._save_soon, (content, True))
            retry.daemon = True
            retry.start()
