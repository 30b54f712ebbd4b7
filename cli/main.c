/* The netfold command: parses the arguments, calls the library, prints its output and returns an
 * exit status. */
#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "cli.h"
#include "platform/command/console.h"
#include "platform/file.h"

enum { EXIT_USAGE = 2, EXIT_MISMATCH = 3 };

static NfStatus run_convert(NfJob *job, char **words)
{
    return nf_convert(job, words[0], words[1]);
}

static NfStatus run_info(NfJob *job, char **words)
{
    return nf_info(job, (NfModel){words[1]});
}

static NfStatus run_diff(NfJob *job, char **words)
{
    return nf_diff(job, (NfModel){words[1]}, (NfModel){words[2]});
}

static NfStatus run_model(NfJob *job, char **words)
{
    return nf_run(job, (NfModel){words[1]}, NULL);
}

static NfStatus run_verify(NfJob *job, char **words)
{
    return nf_verify(job, (NfModel){words[1]}, (NfModel){words[2]});
}

static NfStatus run_list(NfJob *job, char **words)
{
    return nf_list(job, words[0]);
}

const Command commands[] = {
    {NULL, "IN OUT", 2, run_convert,
     "Optimize IN and write it to OUT, whose extension selects the format", "convert"},
    {"info", "MODEL", 2, run_info,
     "Print the inputs, outputs, operators, parameters, MACs and peak memory", "inspect"},
    {"diff", "A B", 3, run_diff, "Print that information for two models side by side", "inspect"},
    {"run", "MODEL", 2, run_model, "Evaluate the model. Inputs and outputs are .npy files",
     "verify"},
    {"verify", "A B", 3, run_verify,
     "Check that two models of any formats compute the same results", "verify"},
    {"passes", "", 1, run_list, "List the rules and passes, with their default for each target",
     "passes"},
    {"targets", "", 1, run_list, "List the targets", "target"},
    {"ops", "", 1, run_list, "List the operators that each format reads and writes", "inspect"},
    {"help", "TOPIC", 2, NULL, "Explain a topic, a command or an option", "shell"},
    {"generate", "WHAT", 2, NULL, "Print the manual or a shell completion script: " GENERATOR_NAMES,
     "shell"},
    {0},
};

static const NfOption tool_options[] = {
    {"help", NULL, "shell", "List the commands and options, or explain the given command"},
    {"version", NULL, "shell", "Print the version"},
    {0},
};

const NfOption *get_cli_option(size_t index)
{
    const NfOption *tables[] = {nf_options(), tool_options};
    for (size_t i = 0; i < COUNT_OF(tables); i++)
        for (const NfOption *option = tables[i]; option->name; option++)
            if (index-- == 0)
                return option;
    return NULL;
}

/* Prints an error and returns NULL if `word` looks like a mistyped command, not like a model
 * path. */
static const Command *find_command(const char *word)
{
    const char *names[MAX_NAMES] = {0};
    for (const Command *command = commands + 1; command->help; command++) {
        if (strcmp(word, command->name) == 0)
            return command;
        names[command - commands - 1] = command->name;
    }
    const char *nearest = nf_nearest_name(word, names);
    if (!nearest || strpbrk(word, "./") || os_get_status(word, &(FileStatus){0}))
        return commands;
    print_unknown("command", word, nearest);
    return NULL;
}

static int get_exit_status(NfStatus status)
{
    switch (status) {
    case NF_OK:
        return EXIT_SUCCESS;
    case NF_USAGE:
        return EXIT_USAGE;
    case NF_MISMATCH:
        return EXIT_MISMATCH;
    default:
        return EXIT_FAILURE;
    }
}

/* `word` includes its dashes. Prints an error and returns NULL if the option is unknown. */
static const NfOption *find_option(const char *word)
{
    const char *name = strcmp(word, "-h") == 0 ? "help" : word + 1 + (word[1] == '-');
    const char *names[MAX_NAMES] = {0};
    const NfOption *option;
    for (size_t i = 0; (option = get_cli_option(i)); i++) {
        if (strcmp(option->name, name) == 0)
            return option;
        names[i] = option->name;
    }
    print_unknown("option", word, nf_nearest_name(name, names));
    return NULL;
}

typedef struct Arguments {
    char **words; /* The positional arguments. */
    int count;
    bool help, version, quiet;
} Arguments;

/* The library validates the values, so that all interfaces agree. Prints an error and returns false
 * on failure. */
static bool parse_arguments(NfJob *job, char **argv, Arguments *arguments)
{
    bool options_ended = false;
    for (char **next = argv; *next; next++) {
        char *word = *next;
        if (options_ended || word[0] != '-' || !word[1]) {
            arguments->words[arguments->count++] = word;
            continue;
        }
        options_ended = strcmp(word, "--") == 0;
        if (options_ended)
            continue;
        char *value = strchr(word, '=');
        if (value)
            *value++ = '\0';
        const NfOption *option = find_option(word);
        if (!option)
            return false;
        if (option->argument && !value && next[1])
            value = *++next;
        arguments->quiet |= strcmp(option->name, "quiet") == 0;
        if (strcmp(option->name, "help") == 0) {
            arguments->help = true;
        } else if (strcmp(option->name, "version") == 0) {
            arguments->version = true;
        } else if (nf_set(job, option->name, value) != NF_OK) {
            print_error("%s", nf_error(job));
            return false;
        }
    }
    return true;
}

static void print_trace(void *data, const char *line)
{
    (void)data;
    fprintf(stderr, "%s\n", line);
}

static int print_result(const NfJob *job, NfStatus status)
{
    print_output(nf_output(job));
    if (status != NF_OK)
        print_error("%s", nf_error(job));
    return get_exit_status(status);
}

static int print_help(const char *subject)
{
    if (!subject)
        print_overview(stdout);
    return !subject || print_help_topic(subject) ? EXIT_SUCCESS : EXIT_USAGE;
}

static void cancel_job(void *job)
{
    nf_cancel(job);
}

static int execute_command(NfJob *job, const Command *command, const Arguments *arguments)
{
    ProgressLine line = {0};
    if (!arguments->quiet)
        progress_start(&line, job);
    nf_on_trace(job, print_trace, NULL);
    os_trap_signals(cancel_job, job);
    NfStatus status = command->run(job, arguments->words);
    progress_end(&line);
    os_release_signals();
    return print_result(job, status);
}

static int run_command_line(NfJob *job, char **argv)
{
    Arguments arguments = {argv};
    if (!parse_arguments(job, argv, &arguments))
        return EXIT_USAGE;
    if (arguments.version) {
        printf("netfold %s\n", nf_version());
        return EXIT_SUCCESS;
    }
    if (!arguments.count) {
        print_overview(arguments.help ? stdout : stderr);
        return arguments.help ? EXIT_SUCCESS : EXIT_USAGE;
    }
    const Command *command = find_command(arguments.words[0]);
    if (!command)
        return EXIT_USAGE;
    if (strcmp(arguments.words[0], "help") == 0)
        return print_help(arguments.count > 1 ? arguments.words[1] : NULL);
    if (arguments.help)
        return print_help(command->name);
    if (arguments.count != command->word_count) {
        fprintf(stderr, "usage: %s\n`netfold --help` lists the commands and options.\n",
                format_command_usage(command).text);
        return EXIT_USAGE;
    }
    if (!command->run)
        return print_generated(arguments.words[1]) ? EXIT_SUCCESS : EXIT_USAGE;
    return execute_command(job, command, &arguments);
}

int main(int argc, char **argv)
{
    NfJob *job = nf_job_new();
    if (!job) {
        print_error("out of memory");
        return EXIT_FAILURE;
    }
    int status = run_command_line(job, argv + (argc > 0));
    nf_job_free(job);
    if ((fflush(stdout) != 0 || ferror(stdout)) && status == EXIT_SUCCESS) {
        print_error("cannot write to standard output: %s", strerror(errno));
        return EXIT_FAILURE;
    }
    return status;
}
