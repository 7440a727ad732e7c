"""Engines that carry a state from run to run."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping
from typing import Any

from . import _core
from ._engine import Engine, plain_array

TokenRows = Iterable[Iterable[int]]


def rows_of(tokens: TokenRows) -> list[list[int]]:
    return [list(map(int, row)) for row in tokens]


class State:
    """What a sequence of runs has left on the device. It belongs to the first engine to run it."""

    def __init__(self) -> None:
        self._held = _core.State()

    @property
    def length(self) -> int:
        """The tokens that it holds, padding included."""
        return self._held.length()

    def set(self, name: str, values: Any) -> None:
        """Gives an input these values for all later runs, or a pair's input for the next."""
        self._held.set(name, plain_array(name, values))

    def reset(self) -> None:
        self._held.reset()

    def truncate(self, length: int) -> None:
        """Forgets all but the first tokens."""
        self._held.truncate(length)

    def copy(self) -> State:
        twin = State()
        twin._held = self._held.copy()
        return twin


class StatefulSession:
    """Feeds outputs back. `pairs` gives each input its output; by default those are a past's."""

    def __init__(self, engine: Engine, pairs: Mapping[str, str] | None = None) -> None:
        self._session = _core.StatefulSession(engine._loaded, dict(pairs or {}))

    def run(self, state: State, inputs: Mapping[str, Any]) -> dict[str, Any]:
        """Takes the inputs that the state lacks, and returns the outputs that are in no pair."""
        return self._session.run(state._held, {k: plain_array(k, x) for k, x in inputs.items()})


class Decoder:
    """Runs an engine whose past keys and values are inputs."""

    def __init__(self, engine: Engine) -> None:
        self._decoder = _core.Decoder(engine._loaded)
        self.capacity = self._decoder.capacity()
        """The most tokens that a run may come after, or None."""

    def step(self, state: State, tokens: TokenRows) -> Any:
        """Adds a row of tokens for each text, and returns the logits as [batch, vocabulary]."""
        return self._decoder.step(state._held, rows_of(tokens))["logits"]

    def generate(
        self,
        prompts: TokenRows,
        state: State | None = None,
        *,
        max_tokens: int = 128,
        temperature: float = 0,
        top_k: int = 0,
        top_p: float = 1,
        seed: int = 0,
        stop_tokens: Iterable[int] = (),
        suppressed: Iterable[int] = (),
        on_token: Callable[[int, int], bool | None] | None = None,
    ) -> list[list[int]]:
        """The tokens that follow each prompt, with the one that stopped it.

        `on_token` gets the prompt's place and each token, and ends that text by returning False.
        """
        stops, banned = rows_of([stop_tokens, suppressed])
        settings = {
            "max_tokens": max_tokens,
            "temperature": temperature,
            "top_k": top_k,
            "top_p": top_p,
            "seed": seed,
            "stop_tokens": stops,
            "suppressed": banned,
        }
        held = state._held if state else None
        return self._decoder.generate(held, rows_of(prompts), settings, on_token)
