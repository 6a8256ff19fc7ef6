"""The Go Text Protocol, version 2: another program as a player, and an agent as an engine for other programs."""

import math
import shlex
import subprocess
import threading
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from importlib import metadata

import numpy as np

from ..core.errors import RunError, UserError, notice
from ..envs.games.go import BLACK, WHITE, Go
from .agents import Agent
from .arena import RESIGN

ANSWER_SECONDS, _REMINDER_SECONDS = 600.0, 15.0
_COLOURS = {"b": BLACK, "black": BLACK, "w": WHITE, "white": WHITE}


class Outsider:
    """A program that speaks GTP, as an arena's `Player`. It has one board, so each position is set up anew."""

    def __init__(self, command: str, game: Go) -> None:
        self._name, self._game, self._board = f"gtp:{command}", game, list[int]()
        try:
            self._process = subprocess.Popen(
                shlex.split(command) or [""],
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=subprocess.DEVNULL,
                text=True,
                errors="replace",
            )
        except (OSError, ValueError) as error:
            raise UserError(f"{self._name} cannot be started: {getattr(error, 'strerror', error)}.") from None
        doubt = f"Waiting for {self._name} to answer. Does it need an option to speak GTP, such as --mode gtp?"
        (reminder := threading.Timer(_REMINDER_SECONDS, notice, [doubt])).start()
        try:
            for line in (f"boardsize {game.size}", f"komi {game.komi}", "clear_board"):
                self._ask(line)
        except BaseException:
            self.close()
            raise
        finally:
            reminder.cancel()

    def _ask(self, line: str) -> str:
        process, reply = self._process, list[str]()
        assert process.stdin is not None and process.stdout is not None
        (patience := threading.Timer(ANSWER_SECONDS, process.kill)).start()
        try:
            with suppress(OSError):
                print(line, file=process.stdin, flush=True)
            while (text := process.stdout.readline()) and (text.strip() or not reply):
                reply += [text.strip()] * bool(text.strip())
                if reply and reply[0][0] not in "=?":
                    break
        finally:
            late = patience.finished.is_set()
            patience.cancel()
        if not reply:
            cause = f"gave no answer in {ANSWER_SECONDS:.0f} s" if late else "ended without an answer"
            raise RunError(f"{self._name} {cause} to `{line}`.")
        if reply[0][0] != "=":
            raise RunError(f"{self._name} answered `{line}` with {reply[0]!r:.200}.")
        return reply[0][1:].strip()

    def __call__(self, states: np.ndarray, histories: list[list[int]]) -> np.ndarray:
        return np.array([self._move(*position) for position in zip(self._game.legal(states), histories, strict=True)])

    def _move(self, legal: np.ndarray, history: list[int]) -> int:
        labels = [label.lower() for label in self._game.labels]
        if history[: len(self._board)] != self._board:
            self._ask("clear_board")
            self._board = []
        for ply in range(len(self._board), len(history)):
            self._ask(f"play {'bw'[ply % 2]} {labels[history[ply]]}")
        self._board, answer = list(history), self._ask(f"genmove {'bw'[len(history) % 2]}").lower()
        if answer == "resign":
            return RESIGN
        if answer not in labels or not legal[labels.index(answer)]:
            raise RunError(
                f"{self._name} played {answer!r:.40}, which is illegal under positional superko, with no suicide."
            )
        self._board.append(labels.index(answer))
        return self._board[-1]

    def close(self) -> None:
        with suppress(OSError, subprocess.TimeoutExpired):
            self._process.communicate("quit\n", timeout=5)
        self._process.kill()
        self._process.wait()


class _Refused(Exception):
    pass


class Engine:
    """Each method named `_do_…` is a command."""

    def __init__(self, agent: Agent, simulations: int) -> None:
        if not isinstance(agent.game, Go):
            raise UserError("gtp needs a run of env=go. For another game, use `offbook play` or load_policy.")
        agent.settings(simulations)
        self._agent, self._game, self._simulations = agent, agent.game, simulations
        self._commands: dict[str, Callable[..., str | None]] = {
            name.removeprefix("_do_"): getattr(self, name) for name in dir(self) if name.startswith("_do_")
        }
        self._do_clear_board()

    def serve(self, lines: Iterable[str]) -> Iterator[str]:
        """The response to each command, up to `quit`."""
        for words in filter(None, (line.partition("#")[0].lower().split() for line in lines)):
            number = words.pop(0) if words[0].isdecimal() else ""
            name, *arguments = words or [""]
            try:
                if name not in self._commands:
                    raise _Refused("unknown command")
                response = f"={number} {self._commands[name](*arguments) or ''}"
            except _Refused as refusal:
                response = f"?{number} {refusal}"
            except (TypeError, ValueError, KeyError):
                response = f"?{number} syntax error"
            yield response + "\n\n"
            if name == "quit":
                return

    def _do_protocol_version(self) -> str:
        return "2"

    def _do_name(self) -> str:
        return "offbook"

    def _do_version(self) -> str:
        return metadata.version("offbook")

    def _do_known_command(self, name: str) -> str:
        return str(name in self._commands).lower()

    def _do_list_commands(self) -> str:
        return "\n".join(self._commands)

    def _do_quit(self) -> None:
        """`serve` ends."""

    def _do_boardsize(self, size: str) -> None:
        if int(size) != self._game.size:
            raise _Refused("unacceptable size")
        self._do_clear_board()

    def _do_clear_board(self) -> None:
        self._states = [self._game.start(1)]

    def _do_komi(self, komi: str) -> None:
        if not math.isfinite(float(komi)):
            raise ValueError
        self._game.komi = float(komi)

    def _do_play(self, colour: str, vertex: str) -> None:
        state = self._game.with_turn(self._states[-1], _COLOURS[colour])
        moves = {label.lower(): move for move, label in enumerate(self._game.labels)}
        if vertex not in moves or not self._game.legal(state)[0, moves[vertex]]:
            raise _Refused("illegal move")
        self._states.append(self._game.play(state, np.array([moves[vertex]])).states)

    def _do_reg_genmove(self, colour: str) -> str:
        state = self._game.with_turn(self._states[-1], _COLOURS[colour])
        return next(self._agent.analyze(state, self._simulations)).name

    def _do_genmove(self, colour: str) -> str:
        self._do_play(colour, (vertex := self._do_reg_genmove(colour)).lower())
        return vertex

    def _do_undo(self) -> None:
        if len(self._states) == 1:
            raise _Refused("cannot undo")
        self._states.pop()

    def _do_showboard(self) -> str:
        return "\n" + self._game.text(self._states[-1], 0)

    def _do_final_score(self) -> str:
        lead = self._game.score(self._states[-1])
        return f"{'B' if lead > 0 else 'W'}+{abs(lead):g}" if lead else "0"
