/* Prints results and errors, in colour if the terminal supports it. */
#include <stdarg.h>
#include <stdlib.h>
#include <string.h>

#include "cli.h"
#include "platform/command/console.h"

void print_coloured(FILE *out, Colour colour, const char *text)
{
    const char *no_color = getenv("NO_COLOR");
    if (os_is_capable_terminal(out) && !(no_color && *no_color))
        fprintf(out, "\033[%dm%s\033[0m", colour, text);
    else
        fputs(text, out);
}

void print_output(const char *text)
{
    static const char note[] = "note:";
    while (*text) {
        if (strncmp(text, note, strlen(note)) == 0) {
            print_coloured(stdout, YELLOW, note);
            text += strlen(note);
        }
        size_t length = strcspn(text, "\n");
        length += text[length] == '\n';
        fwrite(text, 1, length, stdout);
        text += length;
    }
}

void print_error(const char *format, ...)
{
    fflush(stdout);
    print_coloured(stderr, RED, "netfold:");
    fputc(' ', stderr);
    va_list arguments;
    va_start(arguments, format);
    vfprintf(stderr, format, arguments);
    va_end(arguments);
    fputc('\n', stderr);
}

void print_unknown(const char *kind, const char *typed, const char *nearest)
{
    if (nearest)
        print_error("unknown %s %s; did you mean \"%s\"?", kind, typed, nearest);
    else
        print_error("unknown %s %s; see `netfold --help`", kind, typed);
}
