"""Decodes a pickle's bytes as instructions. The opcodes of all protocols come to a few verbs."""

from __future__ import annotations

import codecs
import pickle
import re
import struct
from collections.abc import Callable, Iterator
from functools import cache
from typing import IO, Any

from reprokit.core.errors import ReadError
from reprokit.formats.io.region import CUT_SHORT, Region, can_be_mapped

LEFT_IN_FILE = 1 << 16
"""Longer strings of bytes, which mostly hold arrays, are read only when they are compared."""
LONGEST_INTEGER = 1 << 14
"""In bytes."""


class _Input:
    """Reads an opcode's argument, and raises if the file ends inside it."""

    def __init__(self, file: IO[bytes], size: int) -> None:
        self.file, self.size = file, size

    def take(self, count: int) -> bytes:
        if count > LEFT_IN_FILE:
            self._require(count)
        data = self.file.read(count)
        if len(data) < count:
            raise ReadError(CUT_SHORT)
        return data

    def line(self) -> bytes:
        line = self.file.readline()
        if not line.endswith(b"\n"):
            raise ReadError(CUT_SHORT)
        return line[:-1]

    def data(self, count: int) -> bytes | Region:
        """Return so many bytes or, if they are many, the region in which they lie."""
        if count <= LEFT_IN_FILE or not can_be_mapped(self.file):
            return self.take(count)
        self._require(count)
        return Region(self.file, self.file.seek(count, 1) - count, count)

    def _require(self, count: int) -> None:
        if self.file.tell() + count > self.size:
            raise ReadError(CUT_SHORT)


class Mutable:
    """The content of a bytearray."""

    def __init__(self, data: bytes | Region) -> None:
        self.data = data


Argument = Callable[[_Input], Any]


def _just(value: object) -> Argument:
    return lambda _: value


def _packed(layout: str) -> Argument:
    packing = struct.Struct(layout)
    return lambda source: packing.unpack(source.take(packing.size))[0]


def _counted(count: Argument, convert: Callable[[bytes], object]) -> Argument:
    return lambda source: convert(source.take(count(source)))


def _line(convert: Callable[[bytes], object]) -> Argument:
    return lambda source: convert(source.line())


def _two_lines(source: _Input) -> tuple[str, str]:
    return source.line().decode(), source.line().decode()


def _text(data: bytes) -> str:
    return data.decode(errors="surrogatepass")


def _old_text(data: bytes) -> str:
    """Decode Python 2's `str`, which may be text or an array's data. Latin-1 keeps every byte."""
    return data.decode("latin-1")


def _quoted(line: bytes) -> str:
    return codecs.decode(line[1:-1], "unicode-escape")


def _decimal(line: bytes) -> int:
    if line in (b"00", b"01"):  # protocol 0's False and True
        return line == b"01"
    return int(line.removesuffix(b"L"))


def _long(data: bytes) -> int:
    if len(data) > LONGEST_INTEGER:
        raise ReadError(f"it holds an integer of over {LONGEST_INTEGER:,} bytes")
    return int.from_bytes(data, "little", signed=True)


def _refuse(reason: str) -> Argument:
    def refuse(source: _Input) -> None:
        raise ReadError(reason)

    return refuse


_U1, _U2, _U4, _U8 = map(_packed, ("B", "<H", "<I", "<Q"))
_NONE = _just(None)
_TO_MARK = _NONE
_EXTENSION = _refuse("it names a class by a copyreg code; `reader: unpickle` can look that up")
_APART = _refuse("its buffers were saved apart from it; pickle it without a buffer_callback")

_OPCODES: dict[bytes, tuple[str, Argument]] = {
    pickle.NONE: ("push", _NONE),
    pickle.NEWTRUE: ("push", _just(True)),
    pickle.NEWFALSE: ("push", _just(False)),
    pickle.INT: ("push", _line(_decimal)),
    pickle.LONG: ("push", _line(_decimal)),
    pickle.BININT: ("push", _packed("<i")),
    pickle.BININT1: ("push", _U1),
    pickle.BININT2: ("push", _U2),
    pickle.LONG1: ("push", _counted(_U1, _long)),
    pickle.LONG4: ("push", _counted(_U4, _long)),
    pickle.FLOAT: ("push", _line(float)),
    pickle.BINFLOAT: ("push", _packed(">d")),
    pickle.STRING: ("push", _line(_quoted)),
    pickle.SHORT_BINSTRING: ("push", _counted(_U1, _old_text)),
    pickle.BINSTRING: ("push", _counted(_U4, _old_text)),
    pickle.UNICODE: ("push", _line(lambda line: line.decode("raw-unicode-escape"))),
    pickle.SHORT_BINUNICODE: ("push", _counted(_U1, _text)),
    pickle.BINUNICODE: ("push", _counted(_U4, _text)),
    pickle.BINUNICODE8: ("push", _counted(_U8, _text)),
    pickle.SHORT_BINBYTES: ("push", lambda source: source.data(_U1(source))),
    pickle.BINBYTES: ("push", lambda source: source.data(_U4(source))),
    pickle.BINBYTES8: ("push", lambda source: source.data(_U8(source))),
    pickle.BYTEARRAY8: ("push", lambda source: Mutable(source.data(_U8(source)))),
    pickle.EXT1: ("push", _EXTENSION),
    pickle.EXT2: ("push", _EXTENSION),
    pickle.EXT4: ("push", _EXTENSION),
    pickle.NEXT_BUFFER: ("push", _APART),
    # These take so many values from the stack, or all down to the mark.
    pickle.EMPTY_LIST: ("list", _just(0)),
    pickle.LIST: ("list", _TO_MARK),
    pickle.EMPTY_DICT: ("dict", _just(0)),
    pickle.DICT: ("dict", _TO_MARK),
    pickle.EMPTY_SET: ("set", _just(0)),
    pickle.FROZENSET: ("frozenset", _TO_MARK),
    pickle.EMPTY_TUPLE: ("tuple", _just(0)),
    pickle.TUPLE1: ("tuple", _just(1)),
    pickle.TUPLE2: ("tuple", _just(2)),
    pickle.TUPLE3: ("tuple", _just(3)),
    pickle.TUPLE: ("tuple", _TO_MARK),
    pickle.APPEND: ("append", _just(1)),
    pickle.APPENDS: ("append", _TO_MARK),
    pickle.SETITEM: ("assign", _just(2)),
    pickle.SETITEMS: ("assign", _TO_MARK),
    pickle.ADDITEMS: ("add", _TO_MARK),
    pickle.STACK_GLOBAL: ("name", _just(2)),
    pickle.REDUCE: ("call", _just(2)),
    pickle.NEWOBJ: ("call", _just(2)),
    pickle.NEWOBJ_EX: ("call", _just(3)),
    pickle.OBJ: ("instance", _TO_MARK),
    pickle.BUILD: ("build", _just(1)),
    pickle.BINPERSID: ("persistent", _just(1)),
    pickle.POP: ("drop", _just(1)),
    pickle.POP_MARK: ("drop", _TO_MARK),
    # The rest.
    pickle.GLOBAL: ("global", _two_lines),
    pickle.INST: ("named instance", _two_lines),
    pickle.PERSID: ("persistent text", _line(_old_text)),
    pickle.MARK: ("mark", _NONE),
    pickle.DUP: ("copy", _NONE),
    pickle.MEMOIZE: ("put", _NONE),
    pickle.PUT: ("put", _line(int)),
    pickle.BINPUT: ("put", _U1),
    pickle.LONG_BINPUT: ("put", _U4),
    pickle.GET: ("get", _line(int)),
    pickle.BINGET: ("get", _U1),
    pickle.LONG_BINGET: ("get", _U4),
    pickle.PROTO: ("pass", _U1),
    pickle.FRAME: ("pass", _U8),
    pickle.READONLY_BUFFER: ("pass", _NONE),
}


@cache
def plain_data() -> re.Pattern[bytes]:
    """Return a pattern for a whole pickle of dicts, lists, numbers and short strings.

    Such a pickle names nothing, states no size beyond a byte, and has no key whose hash could take
    long.
    """
    lengths = {
        8: (pickle.BINFLOAT, pickle.FRAME),
        0: (
            *(pickle.MEMOIZE, pickle.MARK, pickle.EMPTY_LIST, pickle.EMPTY_DICT, pickle.NONE),
            *(pickle.APPEND, pickle.APPENDS, pickle.SETITEM, pickle.SETITEMS),
            *(pickle.NEWTRUE, pickle.NEWFALSE),
        ),
        1: (pickle.BINGET, pickle.BININT1),
        2: (pickle.BININT2,),
        4: (pickle.LONG_BINGET, pickle.BININT),
    }
    fixed = (b"[%b]%b" % (re.escape(b"".join(codes)), b"." * n) for n, codes in lengths.items())
    counted = b"|".join(b"\\x%02x.{%d}" % (n, n) for n in range(64))
    sized = b"[%b](?:%b)" % (pickle.SHORT_BINUNICODE + pickle.LONG1, counted)
    return re.compile(rb"\x80[\x04\x05](?:%b)*+\." % b"|".join([*fixed, sized]), re.DOTALL)


def instructions(file: IO[bytes], size: int) -> Iterator[tuple[str, Any]]:
    """Yield the verbs and arguments of the pickle that starts at the file's position."""
    source = _Input(file, size)
    while True:
        code = file.read(1)
        if code == pickle.STOP:
            return
        if not code:
            raise ReadError(CUT_SHORT)
        verb, argument = _OPCODES[code]
        yield verb, argument(source)
