import tarfile
import zipfile

import numpy as np
import pytest
from rig import ROOT

from offbook.actors.analysis import read_positions
from offbook.cluster import arena
from offbook.core.errors import UserError
from offbook.envs.games import make_game, records
from offbook.envs.games.go import Go
from offbook.envs.games.notation import follow
from offbook.envs.games.records import read_records
from offbook.learner.library import read_library


def read(tmp_path, text, name="game.sgf", game=None):
    (tmp_path / name).write_bytes(text if isinstance(text, bytes) else text.encode())
    game = game or Go(5)
    good, bad = read_records(game, tmp_path / name)
    return [" ".join(game.labels[move] for move in record.moves) for record in good], bad


def test_all_the_professionals_games_load_and_are_legal():
    if not (path := ROOT.parent / "shared/data/go9x9").exists():
        pytest.skip("the games are not in this repository")
    good, bad = read_records(Go(), path)
    moves = np.concatenate([record.moves for record in good])
    assert (len(good), bad, (moves < 81).sum(), (moves == 81).sum()) == (317, [], 14_874, 3)


@pytest.mark.parametrize(
    ("text", "moves"),
    [
        ("(;SZ[5];B[ab];W[ee])", "A4 E1"),
        ("\ufeffA title\r\n(;GM[1]SiZe[5]C[a \\] (;B[cc\\])]\r\n;B[ab]\r\n\r\n;C[no move];W[ee])", "A4 E1"),
        ("(;SZ[5];B[ab];W[];B[tt])", "A4 pass pass"),
        ("(;SZ[5];B[ab];W[];B[];W[])", "A4 pass pass"),
        ("(;SZ[5]HA[0];B[ab](;W[ee];B[cc](;W[dd])(;W[aa]))(;W[bb]))", "A4 E1 C3 D2"),
    ],
)
def test_passes_comments_and_variations_leave_the_game_as_it_was_played(tmp_path, text, moves):
    assert read(tmp_path, text) == ([moves], [])


@pytest.mark.parametrize(
    ("text", "fault"),
    [
        ("(;SZ[5]HA[2]AB[bb][dd];W[cc])", "has handicap or set-up stones"),
        ("(;SZ[5];B[aa];AW[bb];W[cc])", "has handicap or set-up stones"),
        ("(;SZ[5];B[bb];B[dd];W[cc])", "has move 2 out of turn"),
        ("(;SZ[5]HA[2];B[bb];W[];B[dd];W[cc])", "has handicap or set-up stones"),
        ("(;SZ[9];B[aa])", "has a board of size 9, not 5"),
        ("(;B[aa])", "has a board of size 19 (it has no SZ), not 5"),
        ("(;SZ[5];B[af])", "has move 1 off the board"),
        ("(;SZ[5];B[aa];W[aa])", "move 2 (A5) is not legal"),
        ("(;SZ[5];B[];W[];B[aa])", "move 3 (A5) comes after the end"),
        ("(;GM[2]SZ[5];B[aa])", "is not a game of Go"),
        ("(;SZ[5])", "has no moves"),
    ],
)
def test_a_bad_game_is_named_and_the_others_are_read(tmp_path, text, fault):
    good, (bad,) = read(tmp_path, f"(;SZ[5];B[cc]){text}(;SZ[5];B[dd])")
    assert good == ["C3", "D2"] and "game.sgf, game 2" in bad and fault in bad


def test_lists_of_moves_are_read_as_people_save_them(tmp_path):
    text = "\ufeff# games\r\n4453\r\n\r\n11111111\r\n'123',won  # random: 2\r\nmoves\r\n"
    good, bad = read(tmp_path, text, "games.CSV", make_game("connect4"))
    assert good == ["4 4 5 3", "1 2 3"] and [fault.split(", ")[1][:14] for fault in bad] == [
        "line 4: move 7",
        "line 6: move 1",
    ]


@pytest.mark.parametrize("line", ["4 4 5 3", "4,4,5,3", "44 53 62", "4;4", "12,44536"])
def test_moves_in_fields_of_their_own_are_not_taken_for_a_short_game(tmp_path, line):
    good, (bad,) = read(tmp_path, line, "games.txt", make_game("connect4"))
    assert not good and "as one run of digits" in bad


def test_the_games_before_the_end_of_a_cut_file_are_kept(tmp_path):
    good, (bad,) = read(tmp_path, "(;SZ[5];B[cc])\n(;SZ[5];B[dd])\n(;SZ[5];B[dd];W[")
    assert good == ["C3", "D2"] and "from its game 3 on" in bad


@pytest.mark.parametrize(("name", "line"), [("othello", "f5,d6,c3"), ("tictactoe", "1 4 2 5")])
def test_analyze_does_not_take_moves_in_fields_of_their_own_for_the_first(tmp_path, name, line):
    (tmp_path / "positions.txt").write_text(line)
    with pytest.raises(UserError, match=f"line 1: '{line}' is not a position"):
        read_positions(tmp_path / "positions.txt", make_game(name))


def test_folders_and_archives_give_what_their_files_do(tmp_path, monkeypatch):
    (inner := tmp_path / "folder/inner").mkdir(parents=True)
    for name, text in {
        "a.SGF": "(;SZ[5];B[cc])",
        "b.txt": "d2 PASS",
        "._a.sgf": "",
        "c.sgf": "(;SZ[5];B[c",
        "d.png": "",
    }.items():
        (inner / name).write_text(text)
    with zipfile.ZipFile(tmp_path / "all.zip", "w") as packed, tarfile.open(tmp_path / "all.tgz", "w:gz") as tar:
        for path in sorted(inner.iterdir()):
            packed.write(path, path.name), tar.add(path, path.name)
    for name in ("folder", "all.zip", "all.tgz"):
        good, (bad,) = read_records(Go(5), tmp_path / name)
        assert [record.moves for record in good] == [[12], [18, 25]] and "c.sgf is not sound SGF" in bad
    (inner / "notes.gz").write_text("?")
    assert "notes.gz cannot be read" in read_records(Go(5), inner)[1][1]
    (tmp_path / "cut.tgz").write_bytes((tmp_path / "all.tgz").read_bytes()[:60])
    monkeypatch.setattr(records, "MOST_BYTES", 20)
    for name, message in {
        "cut.tgz": "not a whole zip or tar",
        "none.sgf": "No such file",
        "all.zip": "holds more than",
    }.items():
        with pytest.raises(UserError, match=message):
            read_records(Go(5), tmp_path / name)


@pytest.mark.parametrize(
    ("env", "name"),
    [("go", "g.sgf"), ("go", "g.txt"), ("connect4", "g.txt"), ("othello", "g.txt"), ("openspiel:mancala", "g.txt")],
)
def test_the_arenas_games_are_read_back_with_their_results(tmp_path, env, name):
    settings = {"env": env, "env_args": {"size": 5, "komi": 0.5} if env == "go" else {}}
    found = arena("rollouts:20", "random", games=6, record=tmp_path / name, **settings)
    game = Go(5, 0.5) if env == "go" else make_game(env)
    good, bad = read_records(game, tmp_path / name)
    ends, text = follow(game, [record.moves for record in good]), (tmp_path / name).read_text()
    first = [began(line) for line in text.split("(;" if name == "g.sgf" else "\n") if line.strip()]
    assert not bad and ends.over.all() and all(record.random for record in good)
    assert (np.where(first, 1, -1) * ends.score > 0).sum() == found["wins"] > 3
    with pytest.raises(UserError, match="never written over"):
        arena("random", "random", games=2, record=tmp_path / name, **settings)


def began(record):
    return "PB[rollouts" in record or "rollouts:20 against" in record


def test_a_library_draws_each_path_equally_and_never_a_random_or_a_held_out_move(tmp_path):
    game, rng = make_game("connect4"), np.random.default_rng(0)
    lines = [f"{a}{b}{a}" for a in range(1, 8) for b in range(1, 8)]
    (tmp_path / "a.txt").write_text("\n".join(lines))
    (tmp_path / "b.txt").write_text("\n".join([*lines, *["12345 # random: 2"] * 200]))
    library = read_library(game, [tmp_path / "a.txt", tmp_path / "b.txt"], 0.2, rng)
    drawn, firsts = library.draw(20_000, rng), np.arange(len(library.ply)) - library.ply
    assert (drawn < 3 * 49).mean() == pytest.approx(0.5, abs=0.02) and len(library.held_out) == 27
    assert not {*firsts[library.held_out], *firsts[library.held_out] + 3 * 49} & {*firsts[drawn]}
    assert library.ply[drawn[drawn >= 6 * 49]].min() == 2
    before = follow(game, [library.moves[firsts[at] : at].tolist() for at in drawn[:50]]).states
    np.testing.assert_array_equal(library.before(game, drawn[:50]), before)
