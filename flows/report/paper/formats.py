"""Tables as LaTeX, Markdown and CSV, with names that stay text in each."""

import csv
import io
import re
import unicodedata
from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import accumulate, pairwise, zip_longest
from math import ceil
from typing import Any

from flows.report.paper.tables import DASH, Cell, Table

MOST_COLUMNS = 15  # of scores, side by side on a page
_PREAMBLE = [
    r"\documentclass{article}",
    r"\usepackage[margin=1.5cm]{geometry}",
    r"\usepackage{booktabs,graphicx}",
    r"\setlength{\belowcaptionskip}{6pt}",
    r"\begin{document}",
]
_LATEX = {
    "\N{DAGGER}": r"$^\dagger$",
    **{character: f"\\{character}" for character in "&%$#_{}"},
    # After the end of a row, these would be read as its options.
    **{character: f"{{{character}}}" for character in "[]*"},
    "\\": r"\textbackslash{}",
    "~": r"\textasciitilde{}",
    "^": r"\textasciicircum{}",
    "<": r"\textless{}",
    ">": r"\textgreater{}",
    "|": r"\textbar{}",
    '"': r"\texttt{\char34}",
    "`": r"\textasciigrave{}",
    "'": r"\textquotesingle{}",
    **{c: f"\\{name}{{}}" for c, name in {"ß": "ss", "ø": "o", "Ø": "O", "æ": "ae"}.items()},
}
_ACCENTS = dict(zip("\u0300\u0301\u0302\u0303\u0308\u030a\u030c\u0327", "`'^~\"rvc", strict=True))


def latex_text(text: str) -> str:
    """ASCII for plain pdflatex. A character that its fonts lack is written as its code point."""
    escaped = "".join(map(_latex_character, unicodedata.normalize("NFC", text)))
    return re.sub("-(?=-)", "-{}", escaped).replace(DASH, "--")


def _latex_character(character: str) -> str:
    if character in (*_LATEX, DASH) or " " <= character <= "~":
        return _LATEX.get(character, character)
    letter, *marks = list(unicodedata.normalize("NFD", character))
    if letter.isascii() and len(marks) == 1 and marks[0] in _ACCENTS:
        return f"\\{_ACCENTS[marks[0]]}{{{letter}}}"
    return f"(U+{ord(character):04X})"


def to_latex(table: Table) -> str:
    """A table with groups spans both columns of a page, in as many blocks as it needs."""
    kind, gap = ("table*", 3) if table.groups else ("table", 4)
    blocks = ["\n".join(_tabular(table, *block)) for block in _blocks(table)]
    lines = [
        r"% Needs \usepackage{booktabs}",
        rf"\begin{{{kind}}}[htbp]",
        rf"  \centering\footnotesize\setlength{{\tabcolsep}}{{{gap}pt}}",
        rf"  \caption{{{latex_text(table.caption)}}}",
        "\n  \\par\\medskip\n".join(blocks),
        rf"\end{{{kind}}}",
    ]
    return "\n".join(lines) + "\n"


def _blocks(table: Table) -> Iterator[tuple[list[int], Sequence[tuple[str, int]]]]:
    """The columns and the groups of each."""
    if not table.groups:
        yield list(range(len(table.header))), ()
        return
    most = max(1, MOST_COLUMNS // max(count for _, count in table.groups))
    blocks = ceil(len(table.groups) / most)
    size, start = ceil(len(table.groups) / blocks), 1
    for first in range(0, len(table.groups), size):
        groups = table.groups[first : first + size]
        stop = start + sum(count for _, count in groups)
        yield [0, *range(start, stop)], groups
        start = stop


def _tabular(table: Table, columns: list[int], groups: Sequence[tuple[str, int]]) -> Iterator[str]:
    def line(cells: Iterable[str]) -> str:
        return "    " + " & ".join(cells) + r" \\"

    def heading(text: str) -> str:
        return table.symbols.get(text) or _stacked(text.split(), "r")

    yield rf"  \begin{{tabular}}{{l{('c' if groups else 'r') * (len(columns) - 1)}}}"
    yield r"    \toprule"
    if groups:
        titles = [(_stacked(re.split(r" (?=\()", title), "c"), n) for title, n in groups]
        yield line(["", *(rf"\multicolumn{{{n}}}{{c}}{{{title}}}" for title, n in titles)])
        ends = list(accumulate((count for _, count in groups), initial=1))
        yield "    " + "".join(rf"\cmidrule(lr){{{a + 1}-{b}}}" for a, b in pairwise(ends))
    yield line(heading(table.header[at]) for at in columns)
    yield r"    \midrule"
    yield from (line(_latex_cell(row[at]) for at in columns) for row in table.rows)
    yield r"    \bottomrule"
    yield r"  \end{tabular}"


def _stacked(texts: Sequence[str], side: str) -> str:
    """A heading takes a line for each part, so that the table fits the page."""
    joined = r"\vphantom{lg} \\ ".join(map(latex_text, texts))
    return rf"\shortstack[{side}]{{{joined}}}" if len(texts) > 1 else joined


def _latex_cell(cell: Cell) -> str:
    command = r"\textbf" if cell.bold else r"\underline" if cell.underlined else ""
    text = f"{command}{{{latex_text(cell.text)}}}" if command else latex_text(cell.text)
    return text + (rf"\rlap{{{latex_text(cell.mark)}}}" if cell.mark else "")


def latex_figure(stem: str, caption: str) -> str:
    size = r"width=\linewidth,height=0.85\textheight,keepaspectratio"
    lines = [
        r"% Needs \usepackage{graphicx}",
        r"\begin{figure*}[tp]",
        rf"  \centering\includegraphics[{size}]{{{stem}.pdf}}",
        rf"  \caption{{{latex_text(caption)}}}",
        r"\end{figure*}",
    ]
    return "\n".join(lines) + "\n"


def latex_document(parts: Sequence[str]) -> str:
    # LaTeX holds only so many floats that it has not placed yet.
    pages = [part + "\\clearpage\n" * (at % 12 == 11) for at, part in enumerate(parts)]
    return "\n".join([*_PREAMBLE, *pages, r"\end{document}"]) + "\n"


def latex_on_its_own(part: str) -> str:
    lines = [
        r"% Compile this file as it is, or \input it.",
        r"\expandafter\ifx\csname @nodocument\endcsname\relax\def\saliencyend{}\else",
        "  " + "".join(_PREAMBLE) + r"\def\saliencyend{\end{document}}\fi",
        part + r"\saliencyend",
    ]
    return "\n".join(lines) + "\n"


def markdown_text(text: str) -> str:
    entities = {"&": "&amp;", "<": "&lt;", ">": "&gt;"}
    plain = " ".join(text.split())
    return re.sub(r"[\\`*_\[\]|~$&<>]", lambda m: entities.get(m[0], f"\\{m[0]}"), plain)


def _markdown_cell(cell: Cell) -> str:
    form = "**{}**" if cell.bold else "<ins>{}</ins>" if cell.underlined else "{}"
    return form.format(markdown_text(cell.text)) + cell.mark


def to_markdown(table: Table) -> str:
    titles = ["", *(title for title, count in table.groups for _ in range(count))]
    rows = [
        [markdown_text(" ".join(pair)) for pair in zip_longest(titles, table.header, fillvalue="")],
        [":--", *["--:"] * (len(table.header) - 1)],
        *(list(map(_markdown_cell, row)) for row in table.rows),
    ]
    lines = "".join(f"| {' | '.join(row)} |\n" for row in rows)
    return f"{markdown_text(table.caption)}\n\n{lines}"


def to_csv(records: Sequence[Mapping[str, Any]]) -> str:
    """Text that a spreadsheet would run as a formula gets an apostrophe in front."""

    def inert(value: Any) -> Any:
        return f"'{value}" if isinstance(value, str) and re.match(r"\s*[=+\-@]", value) else value

    file = io.StringIO()
    # Quotes keep a name whole even where the spreadsheet splits at semicolons.
    writer = csv.writer(file, quoting=csv.QUOTE_NONNUMERIC)
    writer.writerows(map(inert, record) for record in records[:1])
    writer.writerows(map(inert, record.values()) for record in records)
    return file.getvalue()
