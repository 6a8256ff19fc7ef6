"""A Parquet or CSV file as columns of numbers, with every fault named by its row."""

import math
import re
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
from pyarrow import compute, csv, parquet

from ...core.errors import UserError

MOST_BYTES = 4 << 30  # of a file, unpacked
# RLlib's names, and what else people call those columns.
_NAMES = {
    "eps_id": "episode|episode_id",
    "obs": "observations?|state",
    "new_obs": "(new|next)_(obs|observations?|state)",
    "actions": "action",
    "rewards": "reward",
    "terminateds": "terminated|terminals?",
    "truncateds": "truncated|timeouts?",
    "new_action_mask": "next_action_mask",
}
_TRUTHS = ("true|yes", "1"), ("false|no", "0")


def canonical(name: str) -> str:
    """`Observation_2`, `obs[2]` and `obs2` are all `obs.2`."""
    name = re.sub(r"[\s-]+", "_", name.strip().lower())
    name = re.sub(r"[_.[]*(\d+)]?(?=$|[_.[])", lambda found: f".{int(found[1])}", name)
    first, dot, rest = name.partition(".")
    return next((known for known, others in _NAMES.items() if re.fullmatch(others, first)), first) + dot + rest


class Table:
    """A vector is one column of lists, or a column for each element, numbered from 0 or from 1."""

    def __init__(self, path: Path) -> None:
        self.path, self._separator = path, ","
        self._lines: np.ndarray | None = None  # of a CSV's rows
        self._columns: dict[str, tuple[str, pa.ChunkedArray]] = {}  # by their canonical names, with their own
        self._skipped: list[int] = []
        self._fault: UserError | None = None
        try:
            with path.open("rb") as file:
                self.is_parquet = file.read(4) == b"PAR1"
            table = self._read_parquet() if self.is_parquet else self._read_csv()
        except UnicodeDecodeError:
            raise UserError(f"{path} is neither Parquet nor text in UTF-8. Save it as CSV UTF-8.") from None
        except (OSError, ValueError, pa.ArrowException) as error:
            raise UserError(f"{path} cannot be read as Parquet, or as CSV in UTF-8: {error!s:.300}") from None
        self.rows, self._header = len(table), table.column_names
        for name, column in zip(self._header, table.columns, strict=True):
            first_name, first = self._columns.setdefault(key := canonical(name), (name, column))
            if first is not column and key.partition(".")[0] in _NAMES:
                raise UserError(f"{path} has two columns for one thing: {first_name} and {name}.")

    def _check_size(self, size: int) -> None:
        if size > MOST_BYTES:
            raise UserError(f"{self.path} holds {size / 1e9:,.1f} GB. The limit for one file is 4 GB: split it.")

    def _read_parquet(self) -> pa.Table:
        with parquet.ParquetFile(self.path) as file:
            groups = map(file.metadata.row_group, range(file.num_row_groups))
            self._check_size(sum(group.total_byte_size for group in groups))
            table = file.read()
        while any(pa.types.is_struct(kind) for kind in table.schema.types):
            table = table.flatten()
        return table

    def _read_csv(self) -> pa.Table:
        self._check_size(self.path.stat().st_size)
        with self.path.open(encoding="utf-8-sig") as text:
            skipped, header = next(
                ((n, line) for n, line in enumerate(text) if re.match(r"(?!sep=).*\w", line)), (0, "")
            )
        self._separator = max(",;\t|", key=header.count)
        parsing = csv.ParseOptions(
            delimiter=self._separator, ignore_empty_lines=False, invalid_row_handler=self._ragged
        )
        reading = csv.ReadOptions(use_threads=False, skip_rows=skipped, block_size=16 << 20)
        names = csv.read_csv(pa.py_buffer(header.encode() + b"\n"), parse_options=parsing).column_names
        converting = csv.ConvertOptions(column_types=dict.fromkeys(names, pa.string()))
        table = csv.read_csv(self.path, reading, parsing, converting)
        if self._fault:
            raise self._fault
        columns = [compute.utf8_trim_whitespace(column) for column in table.columns]
        filled = np.any([compute.binary_length(column).to_numpy() for column in columns], axis=0)
        self._lines = np.setdiff1d(np.arange(len(table) + len(self._skipped)) + skipped + 2, self._skipped)[filled]
        table = pa.table(columns, names).filter(filled)
        swallowed = rf"\n([^{self._separator}\n]*[{self._separator}]){{{len(names) - 1}}}"
        for name, column in zip(names, table.columns, strict=True):
            if compute.any(compute.match_substring(column, "\n")).as_py():
                runs_on = np.asarray(compute.match_substring_regex(column, swallowed))
                self.refuse(runs_on, f"a quote in {name} is not closed, so that the cell takes in later rows")
        self._decimal_comma = self._separator == ";" and any(
            compute.any(compute.match_substring_regex(column, r"^[-+]?[\d.]+,\d")).as_py() for column in columns
        )
        return table

    def _ragged(self, row: Any) -> str:
        if re.search(r"\w", row.text) and not self._fault:
            cells = f"{row.actual_columns} cells, and the header has {row.expected_columns}"
            self._fault = UserError(f"{self.path}, row {row.number}: it has {cells}.")
        self._skipped.append(row.number)
        return "skip"

    def refuse(self, wrong: Any, fault: str, shown: Any = None) -> None:
        """If any row is wrong. A CSV's rows are counted as a spreadsheet counts them, and Parquet's from 1."""
        if wrong.any():
            row = int(wrong.argmax())
            value = "" if shown is None else np.squeeze(shown[row]).tolist()
            where = f"{self.path}, row {row + 1 if self._lines is None else self._lines[row]}"
            raise UserError(f"{where}: {fault.replace('{}', f'{value!s:.100}')}.")

    def _numbered(self, name: str) -> list[str]:
        found = [int(at[1]) for key in self._columns if (at := re.fullmatch(re.escape(name) + r"\.(\d+)", key))]
        if found and sorted(found) != list(range(first := min(1, *found), first + len(found))):
            lacking = min(set(range(first, max(found))) - set(found))
            raise UserError(f"{self.path} has no column {name}_{lacking}, though it has later ones.")
        return [f"{name}.{number}" for number in sorted(found)]

    def has(self, name: str) -> bool:
        return any(key == name or key.startswith(f"{name}.") for key in self._columns)

    def lacks(self, name: str, why: str = "") -> UserError:
        return UserError(f"{self.path} has no column {name}{why}. It has: {', '.join(self._header):.300}.")

    def groups(self, name: str) -> np.ndarray:
        """Each row's value, as text."""
        shown, column = self._columns[name]
        text = column.cast(pa.string()).fill_null("").to_numpy()
        self.refuse(text == "", f"{shown} is empty")
        return text

    def numbers(self, name: str, shape: tuple[int, ...] = ()) -> np.ndarray:
        """[rows, elements]"""
        count = math.prod(shape)
        if not (keys := self._numbered(name)):
            if name not in self._columns:
                raise self.lacks(name)
            return self._column(name, shape)
        if len(keys) != count:
            raise UserError(
                f"{self.path} has {len(keys)} columns of {name}, and the environment's has {count} numbers."
            )
        return np.concatenate([self._column(key, ()) for key in keys], axis=1)

    def _column(self, key: str, shape: tuple[int, ...]) -> np.ndarray:
        (name, column), count = self._columns[key], math.prod(shape)
        values, rows, sides = column.combine_chunks(), np.arange(self.rows, dtype=np.int32), []
        if isinstance(values, pa.ExtensionArray):
            sides, values = list(getattr(values.type, "shape", ())), values.storage
        if not self.is_parquet:
            values = self._from_text(name, values, count)
        while hasattr(values.type, "value_type") and not pa.types.is_dictionary(values.type):
            lengths = compute.list_value_length(values).fill_null(0).to_numpy()
            sides += lengths[:1].tolist() * (not sides or math.prod(sides) < count)
            rows, values = rows.repeat(lengths), values.flatten()
        if not self.is_parquet:
            values = self._parsed(name, values, rows)
        if values.null_count:
            self.refuse(np.isin(np.arange(self.rows), rows[np.asarray(values.is_null())]), f"{name} is empty")
        if (numbers := values.to_numpy(zero_copy_only=False)).dtype.kind not in "biuf":
            raise UserError(
                f"{self.path} holds no plain numbers in {name}. If RLlib wrote it, they are pickled, and could run "
                "code: write it again with output_compress_columns=[] and output_write_episodes=False."
            )
        counts = np.bincount(rows, minlength=self.rows)
        self.refuse(
            counts != count, f"{name} has {{}} numbers, where {count} {'is' if count == 1 else 'are'} needed", counts
        )
        if len(sides := [side for side in sides if side > 1]) > 1 and sides != [side for side in shape if side > 1]:
            self.refuse(counts > 0, f"{name} has the shape {tuple(sides)}, and the environment's has {shape}")
        return numbers.reshape(self.rows, count)

    def _from_text(self, name: str, cells: pa.Array, count: int) -> pa.Array:
        """Cells such as `[1, 2]` or `[1 2]` become lists of words. A lone `(1)` may be a negative number, and stays."""
        self.refuse(np.asarray(compute.equal(cells, "")), f"{name} is empty")
        if count > 1 or compute.any(compute.starts_with(cells, "[")).as_py():
            spaced = compute.replace_substring_regex(cells, r"np\.\w+\(|[\[\](),]", " ")
            return compute.utf8_split_whitespace(compute.utf8_trim_whitespace(spaced))
        if not self._decimal_comma:
            return cells
        fault = f"{name} has a point, in a file with decimal commas. Save it with no separator of thousands"
        self.refuse(np.asarray(compute.match_substring(cells, ".")), fault)
        return compute.replace_substring(cells, ",", ".")

    def _parsed(self, name: str, words: pa.Array, rows: np.ndarray) -> pa.Array:
        if (numbers := _as_numbers(words)) is None:
            for truth, number in _TRUTHS:
                words = compute.replace_substring_regex(words, f"(?i)^({truth})$", number)
            numbers = _as_numbers(words)
        first, stop = 0, len(words)
        while numbers is None and stop - first > 1:
            middle = (first + stop) // 2
            first, stop = (first, middle) if _as_numbers(words[first:middle]) is None else (middle, stop)
        if numbers is None:
            self.refuse(np.arange(self.rows) == rows[first], f"{name} holds '{words[first]!s:.40}', which is no number")
        return numbers


def _as_numbers(words: pa.Array) -> pa.Array | None:
    try:
        return words.cast(pa.float64())
    except pa.ArrowInvalid:
        return None
