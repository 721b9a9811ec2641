"""Finds the pipelines of a bash script, and says what each one's failure would mean there."""

from __future__ import annotations

import os
import re
from collections.abc import Iterator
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


@dataclass(frozen=True)
class Pipeline:
    start: int
    end: int
    """In bytes."""
    text: str
    last_command: str
    """The simple command whose status it takes, as far as that can be told."""
    excused: bool
    """Whether it is a condition, or `||` follows it."""
    untrapped: bool
    """Whether bash keeps its failure from the ERR trap, as it does before `&&`."""


@dataclass(frozen=True)
class Job:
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
    def __init__(self, text: str) -> None:
        self.source = os.fsencode(text)
        parser = tree_sitter.Parser(tree_sitter.Language(tree_sitter_bash.language()))
        root = parser.parse(self.source).root_node
        self.is_understood = not root.has_error
        self.pipelines: list[Pipeline] = []
        self.jobs: list[Job] = []
        self._functions: list[Node] = []
        self._visit(root, _Context())
        # A function's body takes its context from the calls, which usually stand after it.
        while self._functions:
            name, *body = self._functions.pop().named_children
            calls = [one for one in self.pipelines if names(one.text, self._text(name))]
            context = _Context(any(c.excused for c in calls), any(c.untrapped for c in calls))
            for child in body:
                self._visit(child, context)

    def excuses(self, program: str) -> bool:
        """Say whether a program is named where it may fail."""
        return any(one.excused and names(one.text, program) for one in self.pipelines)

    def _text(self, node: Node) -> str:
        return os.fsdecode(self.source[node.start_byte : node.end_byte])

    def _visit(self, node: Node, context: _Context) -> None:
        if node.type == "function_definition":
            self._functions.append(node)
            return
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
            last = self._last_command(parts)
            if last:  # `$(< file)` has none
                text = os.fsdecode(self.source[start:end])
                self.pipelines.append(Pipeline(start, end, text, last, excused, own.untrapped))
            for part in parts:
                self._visit(part, own)
        sign = node.next_sibling
        if sign and sign.type == "&":
            self.jobs.append(Job(node.start_byte, end, sign.end_byte, last, excused))

    def _last_command(self, parts: list[Node]) -> str:
        for part in reversed(parts):
            is_arithmetic = part.type == "compound_statement" and part.children[0].type == "(("
            if part.type in _SIMPLE or is_arithmetic:
                return self._text(part)
            if not part.type.endswith("_redirect") and (last := self._last_command(part.children)):
                return last
        return ""


def _in_order(node: Node) -> Iterator[Node]:
    """Yield a statement's parts from left to right: the parser nests redirections its own way."""
    if node.type in _CHAINS:
        for child in node.children:
            yield from _in_order(child)
    elif node.type not in ("heredoc_body", "heredoc_end", "comment"):
        yield node


def names(text: str, program: str) -> bool:
    """Say whether a program's file name stands in a piece of a script."""
    return bool(re.search(rf"(?<![\w.-]){re.escape(program)}(?![\w./-])", text))


def without_assignments(command: str) -> str:
    """Return `solver -v` for `VAR=value solver -v`."""
    return _ASSIGNMENTS.sub("", command, count=1)
