"""The tables as one LaTeX document, from which each can be copied into a paper."""

import re
from collections.abc import Sequence
from pathlib import Path

from gipl.files import atomic_write
from gipl.report.cells import Summary
from gipl.report.tables import Table, Value, text

ESCAPES = {
    **{character: "\\" + character for character in "&%$#_{}"},
    **{character: "{" + character + "}" for character in "[]*"},  # after \\ they would be its options
    **{"\\": r"\textbackslash{}", "~": r"\textasciitilde{}", "^": r"\textasciicircum{}", "|": r"\textbar{}"},
    **{"<": r"\textless{}", ">": r"\textgreater{}", "`": r"\textasciigrave{}", "±": r"$\pm$"},
}
PREAMBLE = r"""\documentclass{article}
\usepackage[landscape,margin=1.5cm]{geometry}
\usepackage{booktabs,graphicx,iftex}
\ifPDFTeX\usepackage[T1]{fontenc}\fi
% pdflatex shows a letter that it lacks by its number. For the letter itself, use xelatex with a font that has it.
\newcommand\standin[2]{\ifPDFTeX\ifcsname u8:\detokenize{#1}\endcsname\else\DeclareUnicodeCharacter{#2}{[U+#2]}\fi\fi}
\newcommand\fitted[1]{\resizebox{\ifdim\width>\linewidth\linewidth\else\width\fi}{!}{#1}}
"""
ROWS_PER_PAGE = 36


def escape(words: str) -> str:
    escaped = "".join(ESCAPES.get(character, character if character.isprintable() else " ") for character in words)
    return re.sub(r"([-,'])(?=\1)", r"\1{}", escaped)  # or two would become one dash or quote


def _cell(value: Value) -> str:
    words = escape(text(value))
    if not isinstance(value, Summary):
        return words
    words = re.sub("^-", "$-$", words)
    return rf"\textbf{{{words}}}" if value.standing == "best" else words


def _tabular(table: Table, rows: Sequence[Sequence[Value]]) -> str:
    lines = [" & ".join(map(_cell, row)) + r" \\" for row in (table.header, *rows)]
    return "\n".join(
        [
            r"\par\noindent\fitted{\begin{tabular}{" + "l" * len(table.header) + "}",
            *(r"\toprule", lines[0], r"\midrule", *lines[1:], r"\bottomrule"),
            r"\end{tabular}}\par\medskip",
        ]
    )


def write_latex(tables: Sequence[Table], path: Path) -> None:
    parts = []
    for table in tables:
        parts.append(rf"\section*{{{escape(table.title)}}}" + f"\n{escape(table.note)}" + r"\par\nobreak\medskip")
        pages = range(0, len(table.rows), ROWS_PER_PAGE)
        parts += [_tabular(table, table.rows[start : start + ROWS_PER_PAGE]) for start in pages]
    body = "\n\n".join(parts)
    rare = sorted({character for character in body if not character.isascii()})
    stand_ins = "".join(rf"\standin{{{character}}}{{{ord(character):04X}}}" + "\n" for character in rare)
    with atomic_write(path) as draft:
        draft.write_text(f"{PREAMBLE}{stand_ins}\\begin{{document}}\n\n{body}\n\n\\end{{document}}\n", "utf-8")
