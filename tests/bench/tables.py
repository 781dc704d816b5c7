"""Tables that read well on a terminal, and are Markdown too."""


def print_table(title, headings, rows):
    lines = [[str(cell) for cell in row] for row in (headings, *rows)]
    widths = [max(map(len, column)) for column in zip(*lines)]
    lines.insert(1, ["-" * width for width in widths])
    print(f"{title}\n")
    for label, *cells in lines:
        print("|", " | ".join([label.ljust(widths[0]), *map(str.rjust, cells, widths[1:])]), "|")
    print(flush=True)
