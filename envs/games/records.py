"""Recorded games: SGF for Go, and for any game a list of moves on each line."""

import re
import tarfile
import zipfile
import zlib
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import IO, Any, NamedTuple

import numpy as np
from sgfmill import sgf, sgf_grammar, sgf_properties

from ...core.errors import UserError
from .go import Go
from .in_a_row import InARow
from .notation import BadMove, Word, first_fields, follow, move_names
from .rules import Game

MOST_BYTES, MOST_MOVES = 1 << 30, 30_000_000  # of one path's records, unpacked
_LISTS, _TARS = (".txt", ".csv", ".tsv"), (".tar", ".gz", ".tgz", ".bz2", ".xz")
_RANDOM = "RM"  # a property of our own: this many first moves were chosen at random, and not by the players
_TOGETHER = 4096  # games that are checked at once


class Record(NamedTuple):
    moves: Sequence[Word]
    random: int = 0  # of its first moves


class Played(NamedTuple):
    moves: list[int]
    random: int
    players: tuple[str, str]  # the one who moves first at the start of a game, and the other
    resigned: bool


def read_records(game: Game, path: Path) -> tuple[list[Record], list[str]]:
    """From a file, a folder or an archive: the legal games, with moves as numbers, and a sentence for each bad one."""
    named, faults, count = list[tuple[str, Record]](), list[str](), 0
    for where, found in _unchecked(game, path):
        if isinstance(found, str):
            faults.append(f"{where} {found}.")
        elif (count := count + len(found.moves)) > MOST_MOVES:
            raise UserError(f"{path} holds more than {MOST_MOVES:,} moves. Give a part of it.")
        else:
            named.append((where, found))
    records = []
    for start in range(0, len(named), _TOGETHER):
        group, bad = named[start : start + _TOGETHER], list[BadMove]()
        made = follow(game, [record.moves for _, record in group], bad).moves
        if isinstance(game, Go):  # its moves have come as numbers
            bad = [fault.named(game.labels) for fault in bad]
        faults += [f"{group[fault.line][0]}: m{str(fault)[1:]}" for fault in sorted(bad, key=lambda fault: fault.line)]
        refused = {fault.line for fault in bad}
        records += [Record(made[line], held.random) for line, (_, held) in enumerate(group) if line not in refused]
    return records, faults


def _unchecked(game: Game, path: Path) -> Iterator[tuple[str, Record | str]]:
    """Each game's name, with its record or with what is wrong."""
    suffixes, left = (".sgf", *_LISTS) if isinstance(game, Go) else _LISTS, MOST_BYTES
    inside = sorted(inner for inner in path.rglob("*") if _ends(inner.name, (*suffixes, ".zip", *_TARS)))
    for source in filter(Path.is_file, inside) if path.is_dir() else [path]:
        try:
            for name, file in _opened(source, suffixes):
                with file:
                    left -= len(data := file.read(left + 1))
                if left < 0:
                    raise UserError(f"{path} holds more than {MOST_BYTES >> 30} GB of records. Give a part of it.")
                yield from (_from_sgf if name.lower().endswith(".sgf") else _from_list)(game, name, data)
        except (OSError, EOFError, RuntimeError, tarfile.TarError, zipfile.BadZipFile, zlib.error) as error:
            fault = f"cannot be read: {getattr(error, 'strerror', None) or 'it is not a whole zip or tar archive'}"
            if source == path:
                raise UserError(f"The records in {path} {fault}.") from None
            yield str(source), fault


def _ends(name: str, suffixes: tuple[str, ...]) -> bool:
    """Hidden files never count."""
    return name.lower().endswith(suffixes) and not Path(name).name.startswith(".")


def _opened(path: Path, suffixes: tuple[str, ...]) -> Iterator[tuple[str, IO[bytes]]]:
    """A file or, of an archive, those with these suffixes."""
    if path.suffix.lower() == ".zip":
        with zipfile.ZipFile(path) as packed:
            yield from ((f"{path}/{name}", packed.open(name)) for name in packed.namelist() if _ends(name, suffixes))
    elif path.suffix.lower() in _TARS:
        with tarfile.open(path) as tar:
            for member in tar:
                if member.isfile() and _ends(member.name, suffixes) and (file := tar.extractfile(member)):
                    yield f"{path}/{member.name}", file
    else:
        yield str(path), path.open("rb")


def _from_list(game: Game, name: str, data: bytes) -> Iterator[tuple[str, Record | str]]:
    try:
        lines = data.decode("utf-8-sig").splitlines()
    except UnicodeDecodeError:
        yield name, "is not UTF-8 text"
        return
    if lines and lines[0].lstrip().startswith("(;"):
        yield name, "looks like SGF, whose name must end in .sgf"
        return
    digits = isinstance(game, InARow)
    for number, field in first_fields(lines, digits).items():
        line, where, moves = lines[number - 1], f"{name}, line {number}", game.split(field)
        runs = re.findall(rf"\b[1-{game.actions}]{{2,}}\b", line.partition("#")[0]) if digits else []
        if len(moves) < 2 or any(len(run) >= len(moves) for run in runs[1:]):  # as after a row's number
            how = "as one run of digits" if digits else "with spaces between them"
            yield where, f"has no whole game as its first field, {field[:40]!r}. Write the moves {how}"
        else:
            random = re.search(r"# *random: *(\d{1,6})", line, re.IGNORECASE)
            yield where, Record(moves, int(random[1]) if random else 0)


def _from_sgf(game: Game, name: str, data: bytes) -> Iterator[tuple[str, Record | str]]:
    if not isinstance(game, Go):
        yield name, "is SGF, which is read only for env=go"
        return
    trees, fault, start = [], "holds no SGF in ASCII or UTF-8", 0
    try:
        while (found := sgf_grammar.tokenise(data, start))[0]:  # a game at a time, to keep those before a broken one
            trees.append(sgf_grammar.parse_sgf_game(data[start : (start := found[1])]))
            fault = ""
    except ValueError as error:
        fault = f"is not sound SGF from its game {len(trees) + 1} on ({error})"
    for number, tree in enumerate(trees, 1):
        nodes = list(sgf_grammar.main_sequence_iter(tree))
        yield name + f", game {number}" * (len(trees) > 1), _main_line(game, nodes)
    if fault:
        yield name, fault


def _main_line(game: Go, nodes: list[dict[str, list[bytes]]]) -> Record | str:
    """Variations are comments on a game, and are left out."""
    root = {key: values[0].decode("latin-1").strip() for key, values in nodes[0].items()}
    if root.get("GM", "1") != "1":
        return "is not a game of Go"
    if (size := root.get("SZ", "19")) not in (f"{game.size}", f"{game.size}:{game.size}"):
        return f"has a board of size {size:.20}{' (it has no SZ)' * ('SZ' not in root)}, not {game.size}"
    if any(node.keys() & {"AB", "AW", "AE"} for node in nodes) or root.get("HA", "0") not in ("", "0", "1"):
        return "has handicap or set-up stones"
    moves = list[int]()
    for colour, values in ((key, node[key]) for node in nodes for key in node if key in ("B", "W")):
        if colour != "BW"[len(moves) % 2]:
            return f"has move {len(moves) + 1} out of turn"
        try:
            (point,) = (sgf_properties.interpret_go_point(value.strip().lower(), game.size) for value in values)
        except ValueError:
            return f"has move {len(moves) + 1} off the board"
        moves.append(game.actions - 1 if point is None else (game.size - 1 - point[0]) * game.size + point[1])
    while moves[-3:] == [game.actions - 1] * 3:  # some rules end a game with three passes
        moves.pop()
    random = root.get(_RANDOM, "")
    return Record(moves, int(random[:6]) if random.isdecimal() else 0) if moves else "has no moves"


def written(game: Game, games: Sequence[Played], as_sgf: bool) -> bytes:
    """A file that `read_records` reads."""
    if not as_sgf:
        return "".join(_line(game, played) for played in games).encode()
    assert isinstance(game, Go)
    ends = follow(game, [played.moves for played in games])
    return b"".join(_sgf(game, played, game.score(ends.states[at : at + 1])) for at, played in enumerate(games))


def _line(game: Game, played: Played) -> str:
    state, names = game.start(1), []
    for move in played.moves:
        names.append(game.labels[move] if game.labels else move_names(game, state)[move])
        state = state if game.labels else game.play(state, np.array([move])).states
    players = " ".join(" against ".join(played.players).split())
    return f"{('' if isinstance(game, InARow) else ' ').join(names)}  # random: {played.random}, {players}\n"


def _sgf(game: Go, played: Played, lead: float) -> bytes:
    record: Any = sgf.Sgf_game(game.size)
    result = f"{'BW'[lead < 0]}+{abs(lead):g}" if lead else "0"
    facts = {"KM": game.komi, "RU": "Chinese", "PB": played.players[0], "PW": played.players[1]}
    facts |= {_RANDOM: str(played.random), "RE": f"{'WB'[len(played.moves) % 2]}+R" if played.resigned else result}
    for key, value in facts.items():
        record.get_root().set(key, value)
    for ply, move in enumerate(played.moves):
        point = None if move == game.actions - 1 else (game.size - 1 - move // game.size, move % game.size)
        record.extend_main_sequence().set_move("bw"[ply % 2], point)
    return record.serialise()
