/* Formats the help for a terminal, as a man page and as Markdown. */
#include <string.h>

#include "cli.h"

enum { TEXT_COLUMN = 32, LINE_WIDTH = 80 };

/* Prints `text` from `column` on, and indents each line to `margin`. */
static void print_wrapped(FILE *out, int column, int margin, const char *text)
{
    for (; *text; text += strspn(text, " ")) {
        int length = (int)strcspn(text, " ");
        if (column > margin && column + 1 + length > LINE_WIDTH) {
            fputc('\n', out);
            column = 0;
        }
        column += fprintf(out, "%*s%.*s", column > margin ? 1 : margin - column, "", length, text);
        text += length;
    }
    fputc('\n', out);
}

static void print_plain_paragraph(FILE *out, const char *text)
{
    print_wrapped(out, 0, 0, text);
    fputc('\n', out);
}

static void print_terminal_heading(FILE *out, const char *title)
{
    print_coloured(out, BOLD, title);
    fputc('\n', out);
}

static void print_terminal_entry(FILE *out, const char *term, const char *text, bool first)
{
    (void)first;
    int column = 2 + (int)strlen(term);
    bool fits = column + 2 <= TEXT_COLUMN;
    fputs("  ", out);
    print_coloured(out, CYAN, term);
    fputs(fits ? "" : "\n", out);
    print_wrapped(out, fits ? column : 0, TEXT_COLUMN, text);
}

static void print_terminal_examples(FILE *out, const char *const *examples, size_t count)
{
    fputc('\n', out);
    print_terminal_heading(out, "Examples");
    for (size_t i = 0; i < count; i++)
        fprintf(out, "  netfold %s\n", examples[i]);
}

const Style terminal_style = {print_terminal_heading, print_plain_paragraph, print_terminal_entry,
                              print_terminal_examples};

static void print_roff(FILE *out, const char *before, const char *text, const char *after)
{
    fputs(before, out);
    for (; *text; text++)
        if (*text == '-')
            fputs("\\-", out);
        else if (*text != '`')
            fputc(*text, out);
    fputs(after, out);
}

static void print_man_heading(FILE *out, const char *title)
{
    print_roff(out, ".SS ", title, "\n");
}

static void print_man_paragraph(FILE *out, const char *text)
{
    print_roff(out, "\\&", text, "\n");
}

static void print_man_entry(FILE *out, const char *term, const char *text, bool first)
{
    (void)first;
    print_roff(out, ".TP\n\\fB", term, "\\fR\n");
    print_man_paragraph(out, text);
}

static void print_man_examples(FILE *out, const char *const *examples, size_t count)
{
    fputs(".PP\nExamples:\n.RS\n.EX\n", out);
    for (size_t i = 0; i < count; i++)
        print_roff(out, "netfold ", examples[i], "\n");
    fputs(".EE\n.RE\n", out);
}

const Style man_style = {print_man_heading, print_man_paragraph, print_man_entry,
                         print_man_examples};

static void print_markdown_heading(FILE *out, const char *title)
{
    fprintf(out, "\n## %s\n\n", title);
}

static void print_cell(FILE *out, const char *text)
{
    for (; *text; text++)
        fprintf(out, *text == '|' ? "\\%c" : "%c", *text);
}

static void print_markdown_entry(FILE *out, const char *term, const char *text, bool first)
{
    fputs(first ? "| Name | Meaning |\n| --- | --- |\n| `" : "| `", out);
    print_cell(out, term);
    fputs("` | ", out);
    print_cell(out, text);
    fputs(" |\n", out);
}

static void print_markdown_examples(FILE *out, const char *const *examples, size_t count)
{
    fputs("\n```sh\n", out);
    for (size_t i = 0; i < count; i++)
        fprintf(out, "netfold %s\n", examples[i]);
    fputs("```\n", out);
}

const Style markdown_style = {print_markdown_heading, print_plain_paragraph, print_markdown_entry,
                              print_markdown_examples};
