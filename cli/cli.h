/* Declarations of the command-line tool, which uses only the public header and the platform layer.
 */
#ifndef NETFOLD_CLI_H
#define NETFOLD_CLI_H

#include <stdio.h>

#include "netfold/netfold.h"

#define COUNT_OF(array) (sizeof(array) / sizeof((array)[0]))

/* An upper bound on the number of commands, options or topics. */
enum { MAX_NAMES = 256 };

typedef struct Command {
    const char *name; /* NULL for the convert command. */
    const char *operands;
    int word_count;                            /* Including the name. */
    NfStatus (*run)(NfJob *job, char **words); /* NULL if it needs no job. */
    const char *help;
    const char *topic; /* Its help topic. */
} Command;

/* The first is the convert command. The terminator has a NULL `help`. */
extern const Command commands[];

/* A help page, which lists the commands and options of its topic. */
typedef struct Topic {
    const char *name, *title, *text;
    const char *examples[4]; /* Arguments of the command. */
} Topic;

/* The terminator has a NULL `name`. */
extern const Topic topics[];

/* Returns option `index`: the library's options, then the tool's, then NULL. */
const NfOption *get_cli_option(size_t index);

typedef struct Line {
    char text[96];
} Line;

Line format_command_usage(const Command *command); /* netfold diff A B */

/* The output format of the help: terminal, man page or Markdown. */
typedef struct Style {
    void (*heading)(FILE *out, const char *title);
    void (*paragraph)(FILE *out, const char *text);
    void (*entry)(FILE *out, const char *term, const char *text, bool first);
    void (*examples)(FILE *out, const char *const *examples, size_t count);
} Style;

extern const Style terminal_style, man_style, markdown_style;

void print_overview(FILE *out);

/* Prints the topic `subject`, or the topic of that command or option. Prints an error and returns
 * false if there is none. */
bool print_help_topic(const char *subject);

/* print_generated() prints the document `name`. It prints an error and returns false if `name` is
 * not one of these. */
#define GENERATOR_NAMES "man markdown bash zsh fish"
bool print_generated(const char *name);

void print_bash_completion(FILE *out);
void print_zsh_completion(FILE *out);
void print_fish_completion(FILE *out);

/* Colours are used only on a capable terminal, and only if NO_COLOR is not set. */
typedef enum Colour { BOLD = 1, RED = 31, YELLOW = 33, CYAN = 36 } Colour;

void print_coloured(FILE *out, Colour colour, const char *text);
void print_output(const char *text);
void print_error(const char *format, ...) __attribute__((format(printf, 1, 2)));

/* Prints an error for the unknown `kind` named `typed`. `nearest` is a suggestion, or NULL. */
void print_unknown(const char *kind, const char *typed, const char *nearest);

/* A progress line on the terminal, shown after half a second. */
typedef struct ProgressLine {
    double next_update;
    bool shown;
} ProgressLine;

void progress_start(ProgressLine *line, NfJob *job);
void progress_end(ProgressLine *line);

#endif
