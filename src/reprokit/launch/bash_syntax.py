"""Finds the pipelines of a bash script, and says what each one's failure would mean there."""

from __future__ import annotations

import os
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

import tree_sitter
import tree_sitter_bash

Node = tree_sitter.Node

_CHAINS = ("list", "pipeline", "redirected_statement", "negated_command", "heredoc_redirect")
_SIMPLE = (
    *("command", "test_command", "declaration_command", "unset_command"),
    *("variable_assignment", "variable_assignments"),
)
_COMPOUND = (
    *("subshell", "compound_statement", "for_statement", "c_style_for_statement"),
    *("while_statement", "if_statement", "case_statement"),
)
_WITH_CONDITION = ("if_statement", "elif_clause", "while_statement")
_WITH_STATEMENTS = (
    *("program", "subshell", "compound_statement", "do_group", "else_clause", "case_item"),
    *("command_substitution", "process_substitution", *_WITH_CONDITION),
)
_ASSIGNMENTS = re.compile(r"""(?:\w+\+?=(?:'[^']*'|"(?:\\.|[^"])*"|\\.|[^\s'"\\])*\s+)*+""")


# The parser takes `time` for a program, and so loses the compound command after it.
_TIMED_COMPOUND = re.compile(rb"(?<![\w./-])time( +-p)?(?= +((for|while|until|if|case) |[{(]))")
_GIVES_UP = re.compile(r"\b(exit|return)\b(?! +0\b)")
_LITERAL = re.compile(r"[\w@%+=:,./-]+")


@dataclass(frozen=True)
class Pipeline:
    """Commands that are joined by `|`, or a single one."""

    start: int
    end: int
    """In bytes."""
    stages: tuple[str, ...]
    """For each stage, the simple command whose status it takes, as far as that can be told."""
    excused: bool
    """Whether it is a condition, or `||` follows it."""
    untrapped: bool
    """Whether bash keeps its failure from the ERR trap, as it does before `&&`."""


@dataclass(frozen=True)
class SimpleCommand:
    """One call of a program, a builtin or a function."""

    words: tuple[str, ...]
    """Its name and arguments as they are written."""
    start: int
    excused: bool
    untrapped: bool

    def may_have_started(self, program: str, arguments: Sequence[str]) -> bool:
        """Say whether all that it spells out fits a program's file name and arguments."""
        name, *rest = (word.strip("\"'") for word in self.words)
        name = os.path.basename(name)
        is_named = name == program or not _LITERAL.fullmatch(name)
        return is_named and all(word in arguments for word in rest if _LITERAL.fullmatch(word))


@dataclass(frozen=True)
class BackgroundJob:
    """A statement that `&` puts in the background."""

    start: int
    end: int
    after_sign: int
    last_command: str
    excused: bool


@dataclass(frozen=True)
class _Context:
    excused: bool = False
    untrapped: bool = False


class Script:
    """A parsed script, with its pipelines, simple commands, background jobs and functions."""

    def __init__(self, text: str) -> None:
        self.source = os.fsencode(text)
        parser = tree_sitter.Parser(tree_sitter.Language(tree_sitter_bash.language()))
        root = parser.parse(_TIMED_COMPOUND.sub(lambda x: b" " * len(x[0]), self.source)).root_node
        self.is_understood = not root.has_error
        self.pipelines: list[Pipeline] = []
        self.calls: list[SimpleCommand] = []
        self.jobs: list[BackgroundJob] = []
        self.functions: set[str] = set()
        self._bodies: list[Node] = []
        self._visit(root, _Context())
        # A function's body takes its context from the calls, which usually stand after it.
        while self._bodies:
            name, *body = self._bodies.pop().named_children
            self.functions.add(self._text(name))
            calls = [call for call in self.calls if call.words[0] == self._text(name)]
            context = _Context(any(c.excused for c in calls), any(c.untrapped for c in calls))
            for child in body:
                self._visit(child, context)

    def excuses(self, program: str) -> bool:
        """Say whether a program is among the words of a command that may fail."""
        words = (word for call in self.calls if call.excused for word in call.words)
        return any(os.path.basename(word.strip("\"'")) == program for word in words)

    def is_in_background(self, call: SimpleCommand) -> bool:
        return any(job.start <= call.start < job.end for job in self.jobs)

    def _text(self, node: Node) -> str:
        return os.fsdecode(self.source[node.start_byte : node.end_byte])

    def _visit(self, node: Node, context: _Context) -> None:
        if node.type == "function_definition":
            self._bodies.append(node)
            return
        name = node.child_by_field_name("name") if node.type == "command" else None
        if name:
            words = tuple(map(self._text, [name, *node.children_by_field_name("argument")]))
            self.calls.append(
                SimpleCommand(words, node.start_byte, context.excused, context.untrapped)
            )
        in_condition = node.type in _WITH_CONDITION
        for child in node.children:
            in_condition &= child.type not in ("then", "do_group")
            own = replace(context, excused=True) if in_condition else context
            if node.type in _WITH_STATEMENTS and child.type in (*_CHAINS, *_SIMPLE, *_COMPOUND):
                self._statement(child, own)
            else:
                self._visit(child, own)

    def _statement(self, node: Node, context: _Context) -> None:
        """Take apart pipelines that are joined by `&&` and `||`."""
        pipelines: list[list[Node]] = [[]]
        operators = []
        for part in _in_order(node):
            if part.type in ("&&", "||"):
                operators.append(part.type)
                pipelines.append([])
            else:
                pipelines[-1].append(part)
        if not all(pipelines):  # only where the script is not understood
            return
        for position, parts in enumerate(pipelines):
            later = operators[position:]
            excused = context.excused or "||" in later or parts[0].type == "!"
            own = _Context(excused, context.untrapped or bool(later))
            start, end = parts[0].start_byte, parts[-1].end_byte
            stages = self._stages(parts)
            if stages[-1]:  # `$(< file)` has no command
                self.pipelines.append(Pipeline(start, end, stages, excused, own.untrapped))
            # In `(a; b) || exit 1`, the user wants to hear of a failure, but only b's gets there.
            rest = os.fsdecode(self.source[end : node.end_byte])
            gives_up = later[:1] == ["||"] and not context.excused and _GIVES_UP.search(rest)
            for part in parts:
                is_strict = gives_up and part.type in _COMPOUND
                self._visit(part, _Context(untrapped=True) if is_strict else own)
        sign = node.next_sibling
        if sign and sign.type == "&":
            job = BackgroundJob(node.start_byte, end, sign.end_byte, stages[-1], excused)
            self.jobs.append(job)

    def _stages(self, parts: list[Node]) -> tuple[str, ...]:
        """Return the last simple command of each stage of a pipeline."""
        stages: list[list[Node]] = [[]]
        for part in parts:
            if part.type in ("|", "|&"):
                stages.append([])
            else:
                stages[-1].append(part)
        return tuple(map(self._last_command, stages))

    def _last_command(self, parts: list[Node]) -> str:
        for part in reversed(parts):
            is_arithmetic = part.type == "compound_statement" and part.children[0].type == "(("
            if part.type in _SIMPLE or is_arithmetic:
                return self._text(part)
            last = "" if part.type.endswith("_redirect") else self._last_command(part.children)
            if last:
                return last
        return ""


def _in_order(node: Node) -> Iterator[Node]:
    """Yield a statement's parts from left to right: the parser nests redirections its own way."""
    if node.type in _CHAINS:
        for child in node.children:
            yield from _in_order(child)
    elif node.type not in ("heredoc_body", "heredoc_end", "comment"):
        yield node


def without_assignments(command: str) -> str:
    """Return `solver -v` for `VAR=value solver -v`."""
    return _ASSIGNMENTS.sub("", command, count=1)
