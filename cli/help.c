/* The help and the manual, made from the tables of commands, options and topics. */
#include <string.h>

#include "cli.h"

typedef struct Entry {
    const char *term, *text;
} Entry;

static const Entry variables[] = {
    {"NETFOLD_DISABLE=A,B", "Like --disable. An option overrides the variable"},
    {"NETFOLD_ENABLE=A,B", "Like --enable"},
    {"NETFOLD_THREADS=N", "The number of threads. It does not affect the result"},
    {"NETFOLD_CHECK=1", "Validate the graph after each pass"},
    {"NO_COLOR=1", "Disable coloured output"},
    {0},
};

static const Entry statuses[] = {
    {"0", "Success. OUT is complete and valid"},
    {"1", "The model is invalid or unsupported, or a file could not be read or written"},
    {"2", "The command line is invalid"},
    {"3", "The models differ"},
    {0},
};

Line format_command_usage(const Command *command)
{
    Line line;
    snprintf(line.text, sizeof line.text, "netfold%s%s%s%s", command->name ? " " : "",
             command->name ? command->name : "", *command->operands ? " " : "", command->operands);
    return line;
}

static Line format_option_usage(const NfOption *option)
{
    Line line;
    snprintf(line.text, sizeof line.text, "--%s%s%s", option->name, option->argument ? " " : "",
             option->argument ? option->argument : "");
    return line;
}

/* Returns the new entry count. */
static int print_options(FILE *out, const Style *style, const Topic *topic, int entry_count)
{
    const NfOption *option;
    for (size_t i = 0; (option = get_cli_option(i)); i++)
        if (strcmp(option->topic, topic->name) == 0)
            style->entry(out, format_option_usage(option).text, option->help, !entry_count++);
    return entry_count;
}

static int print_commands(FILE *out, const Style *style, const Topic *topic)
{
    int entry_count = 0;
    for (const Command *command = commands; command->help; command++)
        if (strcmp(command->topic, topic->name) == 0)
            style->entry(out, format_command_usage(command).text, command->help, !entry_count++);
    return entry_count;
}

static void print_examples(FILE *out, const Style *style, const Topic *topic)
{
    size_t count = 0;
    while (count < COUNT_OF(topic->examples) && topic->examples[count])
        count++;
    style->examples(out, topic->examples, count);
}

static void print_topic(FILE *out, const Style *style, const Topic *topic)
{
    style->heading(out, topic->title);
    style->paragraph(out, topic->text);
    print_options(out, style, topic, print_commands(out, style, topic));
    print_examples(out, style, topic);
}

static void print_entries(FILE *out, const Style *style, const char *title, const Entry *items)
{
    style->heading(out, title);
    for (const Entry *entry = items; entry->term; entry++)
        style->entry(out, entry->term, entry->text, entry == items);
}

void print_overview(FILE *out)
{
    const Style *style = &terminal_style;
    style->paragraph(
        out, "netfold optimizes and converts neural networks. `netfold help TOPIC` "
             "explains a topic, with examples. Each heading below shows its TOPIC in parentheses.");
    for (const Topic *topic = topics; topic->name; topic++) {
        print_coloured(out, BOLD, topic->title);
        fprintf(out, " (%s)\n", topic->name);
        print_options(out, style, topic, print_commands(out, style, topic));
        fputc('\n', out);
    }
    print_entries(out, style, "Environment", variables);
    fputc('\n', out);
    print_entries(out, style, "Exit status", statuses);
    print_examples(out, style, topics);
}

static const char *find_topic_name(const char *subject)
{
    for (const Command *command = commands + 1; command->help; command++)
        if (strcmp(subject, command->name) == 0)
            return command->topic;
    for (const NfOption *option = nf_options(); option->name; option++)
        if (strcmp(subject, option->name) == 0)
            return option->topic;
    return subject;
}

bool print_help_topic(const char *subject)
{
    const char *names[MAX_NAMES] = {0};
    for (const Topic *topic = topics; topic->name; topic++) {
        if (strcmp(topic->name, find_topic_name(subject)) == 0) {
            print_topic(stdout, &terminal_style, topic);
            return true;
        }
        names[topic - topics] = topic->name;
    }
    print_unknown("topic", subject, nf_nearest_name(subject, names));
    return false;
}

static void print_manual(FILE *out, const Style *style)
{
    for (const Topic *topic = topics; topic->name; topic++)
        print_topic(out, style, topic);
    print_entries(out, style, "Environment", variables);
    print_entries(out, style, "Exit status", statuses);
}

static void print_man_page(FILE *out)
{
    fprintf(out,
            ".TH NETFOLD 1 \"\" \"netfold %s\"\n.nh\n.ad l\n"
            ".SH NAME\nnetfold \\- optimize and convert neural networks\n.SH SYNOPSIS\n.nf\n",
            nf_version());
    for (const Command *command = commands; command->help; command++)
        fprintf(out, "%s\n", format_command_usage(command).text);
    fputs(".fi\n.SH DESCRIPTION\n", out);
    print_manual(out, &man_style);
}

static void print_markdown(FILE *out)
{
    print_manual(out, &markdown_style);
}

bool print_generated(const char *name)
{
    static const struct {
        const char *name;
        void (*print)(FILE *out);
    } generators[] = {{"man", print_man_page},
                      {"markdown", print_markdown},
                      {"bash", print_bash_completion},
                      {"zsh", print_zsh_completion},
                      {"fish", print_fish_completion}};
    const char *names[COUNT_OF(generators) + 1] = {0};
    for (size_t i = 0; i < COUNT_OF(generators); i++) {
        if (strcmp(name, generators[i].name) == 0) {
            generators[i].print(stdout);
            return true;
        }
        names[i] = generators[i].name;
    }
    print_unknown("generator", name, nf_nearest_name(name, names));
    return false;
}
