"""Tables as LaTeX, Markdown and CSV, with names that stay text in each."""

import csv
import io
import re
import unicodedata
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from flows.report.paper.tables import Table

_LATEX = {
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
    return re.sub("-(?=-)", "-{}", escaped)


def _latex_character(character: str) -> str:
    if character in _LATEX or " " <= character <= "~":
        return _LATEX.get(character, character)
    letter, *marks = list(unicodedata.normalize("NFD", character))
    if letter.isascii() and len(marks) == 1 and marks[0] in _ACCENTS:
        return f"\\{_ACCENTS[marks[0]]}{{{letter}}}"
    return f"(U+{ord(character):04X})"


def to_latex(table: Table) -> str:
    def line(cells: Iterable[str]) -> str:
        return "    " + " & ".join(cells) + r" \\"

    # A heading of two words takes two lines, so that the table fits the page.
    stacked = (r"\vphantom{lg} \\ ".join(map(latex_text, text.split())) for text in table.header)
    header = [rf"\shortstack[r]{{{text}}}" if " " in text else text for text in stacked]
    rows = [
        [rf"\textbf{{{latex_text(text)}}}" if bold else latex_text(text) for text, bold in row]
        for row in table.rows
    ]
    lines = [
        r"% Needs \usepackage{booktabs}",
        r"\begin{table}[htbp]",
        r"  \centering\footnotesize\setlength{\tabcolsep}{4pt}",
        rf"  \caption{{{latex_text(table.caption)}}}",
        rf"  \begin{{tabular}}{{l{'r' * (len(header) - 1)}}}",
        r"    \toprule",
        line(header),
        r"    \midrule",
        *map(line, rows),
        r"    \bottomrule",
        r"  \end{tabular}",
        r"\end{table}",
    ]
    return "\n".join(lines) + "\n"


def latex_document(tables: Sequence[str]) -> str:
    lines = [
        r"\documentclass{article}",
        r"\usepackage[margin=2cm]{geometry}",
        r"\usepackage{booktabs}",
        r"\setlength{\belowcaptionskip}{6pt}",
        r"\begin{document}",
        *tables,
        r"\end{document}",
    ]
    return "\n".join(lines) + "\n"


def markdown_text(text: str) -> str:
    entities = {"&": "&amp;", "<": "&lt;", ">": "&gt;"}
    plain = " ".join(text.split())
    return re.sub(r"[\\`*_\[\]|~$&<>]", lambda m: entities.get(m[0], f"\\{m[0]}"), plain)


def to_markdown(table: Table) -> str:
    rows = [
        list(map(markdown_text, table.header)),
        [":--", *["--:"] * (len(table.header) - 1)],
        *(
            [f"**{markdown_text(text)}**" if bold else markdown_text(text) for text, bold in row]
            for row in table.rows
        ),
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
    writer.writerows(records[:1])
    writer.writerows(map(inert, record.values()) for record in records)
    return file.getvalue()
